"""What every feature shares: database helpers, background tasks, middleware and API classes."""

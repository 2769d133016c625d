"""Holds what all features share: database access, background tasks, middleware and API classes."""

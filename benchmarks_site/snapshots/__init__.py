"""Charts frozen under a permanent address."""

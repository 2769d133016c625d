"""Charts frozen for citing."""

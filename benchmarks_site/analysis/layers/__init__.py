"""A profile's table, its roofs and findings, and how two profiles differ."""

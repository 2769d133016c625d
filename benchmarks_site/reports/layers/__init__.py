"""The layer report of one result, and the comparison of two."""

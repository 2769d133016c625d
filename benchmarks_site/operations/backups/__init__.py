"""Writes a whole site to one archive, which restores on either database and in later releases."""

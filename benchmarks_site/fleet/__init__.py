"""Manages who uses the site: accounts, tokens, owners of results, and their devices and prices."""

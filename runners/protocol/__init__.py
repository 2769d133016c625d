"""The documents that runners and the site exchange."""

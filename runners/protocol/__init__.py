"""Defines the documents that runners and the site exchange."""

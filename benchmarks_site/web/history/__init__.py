"""Histories and notices."""

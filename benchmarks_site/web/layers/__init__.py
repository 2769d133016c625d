"""Profiles, their findings, and comparisons."""

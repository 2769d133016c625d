"""Checks a runtime's outputs against the reference outputs."""

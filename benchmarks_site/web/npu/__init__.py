"""Estimates for Ethos-U."""

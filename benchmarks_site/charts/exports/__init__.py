"""Writes tables and figures for papers."""

"""Holds the base view, body parsing, reply formats and schema that every feature's API uses."""

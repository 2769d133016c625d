"""Finds, inspects and prepares models, with one package for each file format."""

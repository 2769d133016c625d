"""Readers of other tools' files, one module for each format. See base.py and formats.py."""

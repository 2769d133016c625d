"""Importing files, and downloading the originals."""

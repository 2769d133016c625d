"""Keeps the catalogue of hardware and models, with their aliases and prices."""

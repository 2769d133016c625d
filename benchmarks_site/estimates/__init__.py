"""This package estimates whether a model fits a device, and how fast an Ethos-U runs it."""

"""Turns the kernels that a back end timed into a result's layers, by the standard library alone."""

"""This package turns the kernels that a runtime timed into a result's layers."""

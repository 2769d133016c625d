"""This package checks, stores, lists and corrects benchmark results.

An upload passes through `api`, `documents` (checks and packing), `evaluation` (status and figures),
`ingest` and `series` (storage). Pages and charts read results through `rows`.
"""

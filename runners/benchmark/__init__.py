"""This package takes each configuration from preparation through timing to a result document."""

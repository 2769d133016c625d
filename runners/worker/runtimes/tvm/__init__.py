"""Runs models with Apache TVM."""

"""Runs models with OpenVINO."""

"""Serves the pages of sweeps, model files and runners."""

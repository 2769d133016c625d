"""Stores model files, turns sweeps into jobs, and leases the jobs to agents."""

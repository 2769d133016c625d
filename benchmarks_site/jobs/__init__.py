"""Model files, sweeps, and the jobs that agents lease."""

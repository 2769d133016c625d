"""Model files, sweeps, jobs and runners."""

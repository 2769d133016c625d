"""This package is the `selftest` command, which tries the runner on this machine's devices."""

"""The `selftest` command, which tries the runner on this machine's real devices."""

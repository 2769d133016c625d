"""This package holds the runner's commands. Each has `add_arguments` and `execute`."""

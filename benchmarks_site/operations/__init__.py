"""Sets up, serves, backs up and restores a site, through the `paretoboard` commands."""

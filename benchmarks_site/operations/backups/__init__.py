"""One archive of a whole site, which restores on either database and in any later release."""

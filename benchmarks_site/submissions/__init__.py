"""Makes sure that a form takes effect once: not twice, and not lost to an expired sign-in."""

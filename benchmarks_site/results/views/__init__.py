"""Serves the pages for results, contributions, retractions and hardware merges."""

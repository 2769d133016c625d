"""Serves the API routes for results, contributions, retractions and hardware merges."""

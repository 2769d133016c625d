"""Celery, and the two ways to run it: on a broker, or inside `serve`."""

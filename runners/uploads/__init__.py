"""Delivers results to a site, and keeps them on disk until it confirms them."""

"""Keeps rental prices current from public feeds. See docs/guides/prices.md."""

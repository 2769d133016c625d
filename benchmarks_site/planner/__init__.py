"""Recommends what to buy or rent for a request rate and a latency limit."""

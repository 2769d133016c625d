"""What to buy or rent, for a rate of requests and a latency limit."""

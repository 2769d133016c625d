"""What to buy, for a demand."""

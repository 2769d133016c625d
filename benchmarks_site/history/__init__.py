"""Each series over time, and notices of what got slower or faster."""

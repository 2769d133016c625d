"""The page where staff manage people and their tokens."""

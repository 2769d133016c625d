"""The pages that import files."""

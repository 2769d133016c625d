"""Reads the JSON files of Hugging Face's optimum-benchmark."""

"""Brings in files of results and prices, for the page, the API and the commands alike."""

"""Reads text, tables, workbooks and zip files the way that people save them."""

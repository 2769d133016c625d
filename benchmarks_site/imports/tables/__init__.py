"""Reads text, tables, workbooks and zip files, in the many ways that people save them."""

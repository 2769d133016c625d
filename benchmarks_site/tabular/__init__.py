"""Reads tables, workbooks and zips the way people save them, and writes CSV. No Django."""

"""Builds a site with a million results, for `bench/million.py`.

Every module but `__main__` needs Django to be set up before it is imported.
"""

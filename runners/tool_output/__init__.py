"""This package reads vendors' tool output, for both the worker and the site's importers.

There is one module for each tool. They must run on Python 3.6, with only the standard library.
"""

"""This package is the child process that loads a runtime and times it.

It must run on Python 3.6.
"""

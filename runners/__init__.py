"""This package runs on the devices that are benchmarked.

The worker imports this file too, so it must stay valid on Python 3.6.
"""

__version__ = "0.1.0"

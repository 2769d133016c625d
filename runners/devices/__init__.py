"""This package finds devices and reads their state, with one module for each kind."""

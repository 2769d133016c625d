"""Reads other tools' output, with one module or package for each tool."""

"""Reads the benchmark and accuracy tables of timm, a library of PyTorch image models."""

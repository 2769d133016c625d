"""Runs models with TensorRT, through trtexec."""

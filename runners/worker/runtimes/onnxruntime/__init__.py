"""Runs models with ONNX Runtime."""

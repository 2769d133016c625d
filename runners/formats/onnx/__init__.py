"""Finds, identifies and prepares ONNX models. Its modules need NumPy and onnx."""

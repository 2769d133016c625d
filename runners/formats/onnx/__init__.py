"""Inspects, prepares and converts ONNX models. Start at model.py. It needs NumPy and onnx."""

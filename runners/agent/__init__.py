"""Takes jobs from a site. Only timing.py needs NumPy, and nothing here needs onnx."""

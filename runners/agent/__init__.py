"""Claims jobs from a site and runs them. Only timing.py needs NumPy, and nothing needs onnx."""

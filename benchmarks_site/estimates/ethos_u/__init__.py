"""Estimates an ONNX model's cycles on an Arm Ethos-U."""

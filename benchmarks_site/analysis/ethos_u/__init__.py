"""Our own estimate of an ONNX model's cycles on an Ethos-U. docs/ethos-u.md has the method."""

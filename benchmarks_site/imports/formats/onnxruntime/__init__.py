"""Reads the output of onnxruntime_perf_test, and ONNX Runtime's profiles."""

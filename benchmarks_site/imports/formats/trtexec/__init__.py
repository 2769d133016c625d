"""Reads the log of TensorRT's trtexec, and the times and profiles that it exports."""

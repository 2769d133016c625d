"""Answers without measuring: whether a model fits a device, and how fast an NPU runs it."""

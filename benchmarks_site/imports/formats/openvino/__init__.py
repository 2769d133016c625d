"""Reads the log, the reports and the layer counters of OpenVINO's benchmark_app."""

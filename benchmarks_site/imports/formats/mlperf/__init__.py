"""Reads MLPerf® Inference's LoadGen summaries, system descriptions and tables of results."""

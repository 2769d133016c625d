"""Turns results into Pareto charts: their points, costs, frontiers and figures."""

"""Finds the faults of a failing graph, with the failing pass and the wrong side of each."""

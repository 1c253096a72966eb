"""Captures models and scripts: their programs, with the inputs and the results of real calls."""

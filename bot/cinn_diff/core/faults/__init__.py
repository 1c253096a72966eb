"""Decides when two faults are the same, and which faults are known failures."""

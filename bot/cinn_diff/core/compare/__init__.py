"""Decides whether two runs agree, with tolerances, noise, probes and windows."""

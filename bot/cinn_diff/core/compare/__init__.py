"""Whether two runs agree: tolerance, noise, probes and windows."""

"""Pure logic: results, comparing, judging and locating. Needs NumPy and nothing else."""

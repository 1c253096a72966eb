"""Finds the config that applies to a commit, and what a finished run proves about the commit."""

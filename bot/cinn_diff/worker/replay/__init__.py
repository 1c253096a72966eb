"""Compiles, runs and prints subgraphs of a captured program."""

"""Turns the config into the tasks of this run."""

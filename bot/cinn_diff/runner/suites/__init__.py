"""Runs many tasks over the machine, from the config to the reports."""

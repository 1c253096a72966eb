"""Connects the core to worker processes and to the file system."""

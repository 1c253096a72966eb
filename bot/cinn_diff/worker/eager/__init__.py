"""Calls a live model as its user does, and compares to_static with eager mode."""

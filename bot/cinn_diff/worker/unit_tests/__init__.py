"""Runs the tests of a unittest file as they are, and captures the programs that each test compiles."""

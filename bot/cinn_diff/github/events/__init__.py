"""Reads the Actions job's environment, and finds what the job's event or schedule asks to update."""

"""Manages child processes, their deadlines and their devices, and runs subgraphs in them."""

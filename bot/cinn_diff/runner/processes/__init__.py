"""Child processes with deadlines, their devices, and running pieces of a graph in them."""

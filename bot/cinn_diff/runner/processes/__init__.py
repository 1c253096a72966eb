"""Child processes with deadlines, their devices, and running subgraphs of a graph in them."""

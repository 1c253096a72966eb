"""A captured program as plain data, the subgraphs that are cut from it, and the data that it is fed."""

"""One module for each way of compiling a subgraph. core/pipelines.py registers them."""

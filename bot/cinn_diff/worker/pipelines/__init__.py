"""One module for each way of compiling a piece. core/pipelines.py registers them."""

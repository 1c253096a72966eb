"""One module for each way of getting a model. formats/sources.py registers them."""

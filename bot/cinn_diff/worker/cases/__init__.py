"""The worker's part of `cinn_diff.cases`: it builds cases with eager mode, and makes a model of them."""

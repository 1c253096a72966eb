"""The benchmarks of the op sweep, generated graphs and traced calls. docs/sweep.md has their figures."""

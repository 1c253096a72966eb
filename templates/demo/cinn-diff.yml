# `prim` is the decomposition that CINN starts with. It runs on any CPU.
version: 1
baseline: static
candidate: prim
models:
  - {name: lenet, builtin: lenet, mode: train}
  - {name: max_norm, file: max_norm.py}

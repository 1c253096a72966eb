# Sweeps some ops through Paddle's decomposition rules, on a CPU. The faults that Paddle 3.3.1 has in them are
# known failures, so this passes on that release. To sweep every op, write `ops: all`, run it, and then
# run `cinn-diff accept`.
version: 1
baseline: static
candidate: prim
known_failures: cpu-sweep-known-failures.yml
models:
  - name: sweep
    ops: [abs, any, gelu, layer_norm, log_softmax, minimum, p_norm, pow, relu, silu]
    cases_per_op: 16

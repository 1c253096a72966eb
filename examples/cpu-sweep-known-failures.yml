# Faults that do not fail the check. `cinn-diff accept` keeps this list; you may edit it too.
version: 1
known_failures:
- op: any
  reason: static against prim on Paddle 3.3.1
  phase: forward
  symptom: dtype
  rows:
  - sweep
  cases: [any 0/0, any 0/11, any 0/12, any 0/13, any 0/2, any 0/6, any 0/7, any 0/9]
- op: layer_norm
  reason: static against prim on Paddle 3.3.1
  phase: backward
  symptom: values
  rows:
  - sweep
  cases: [layer_norm 0/15, layer_norm 0/3, layer_norm 0/7]
- op: log_softmax
  reason: static against prim on Paddle 3.3.1
  phase: forward
  symptom: values
  rows:
  - sweep
  cases: [log_softmax 0/12, log_softmax 0/9]
- op: minimum
  reason: static against prim on Paddle 3.3.1
  phase: backward
  symptom: shape
  rows:
  - sweep
  cases: [minimum 0/0, minimum 0/9]
- op: p_norm
  reason: static against prim on Paddle 3.3.1
  phase: forward
  symptom: nan
  rows:
  - sweep
  cases: [p_norm 0/6]
- op: p_norm
  reason: static against prim on Paddle 3.3.1
  phase: forward
  symptom: values
  rows:
  - sweep
  cases: [p_norm 0/15, p_norm 0/7, p_norm 0/8]
- op: relu
  reason: static against prim on Paddle 3.3.1
  phase: forward
  symptom: nan
  rows:
  - sweep
  cases: [relu 0/2]
- op: silu
  reason: static against prim on Paddle 3.3.1
  phase: backward
  symptom: nan
  rows:
  - sweep
  cases: [silu 0/11, silu 0/15, silu 0/5]

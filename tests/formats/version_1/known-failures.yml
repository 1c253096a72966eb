# Faults that do not fail the check. `cinn-diff accept` keeps this list; you may edit it too.
version: 1
known_failures:
- op: any
  reason: static against prim on Paddle 3.3.1
  phase: forward
  symptom: dtype
  rows:
  - sweep
  cases: [any 0/0, any 0/2, any 0/6, any 0/7]
- op: p_norm
  reason: static against prim on Paddle 3.3.1
  phase: forward
  symptom: values
  rows:
  - traced
  cases: [line 3]

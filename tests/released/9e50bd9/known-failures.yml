# Faults that do not fail the check. `cinn-diff accept` keeps this list; you may edit it too.
version: 1
known_failures:
- op: lerp
  reason: prim gives nan where static gives -inf, on Paddle 3.3.1
  example:
    call: |-
      x0 = paddle.uniform([1, 5, 8, 4, 8], min=-2, max=2).astype("float64")
      x1 = paddle.to_tensor([[float("-inf")], [-1.14], [0.422], [0.075]], "float64")
      x2 = paddle.to_tensor([0.765], "float64")
      y0 = paddle.lerp(x0, x1, x2)
      print(y0)
    at: output 0 [0, 4, 7, 0, 6]
    baseline: -inf
    candidate: nan
    wrong_side: not known
  phase: forward
  symptom: nan
  candidate: prim
  rows:
  - sweep
  cases:
  - lerp 0/2
  drawn:
    lerp 0: 24
- op: p_norm
  reason: prim gives -0.1795264 where static gives 1.756108, on Paddle 3.3.1
  example:
    call: |-
      # x0: float32 [2, 2]
      y0 = _C_ops.p_norm(x0, np.inf, 1, 1e-12, False, False)  # x, porder, axis, epsilon, keepdim, asvector
    at: output 0 [1]
    baseline: '1.756108'
    candidate: '-0.1795264'
    wrong_side: not known
  phase: forward
  symptom: values
  slice: [p_norm]
  places: 1
  max_error: 0.71
  rows:
  - norm

# The config of cinn-diff. `cinn-diff run` measures it on this machine.
version: 1
baseline: static
# `prim` runs on any CPU, and does not test CINN. `cinn` needs a Paddle build with CINN, and a GPU.
candidate: cinn

models:
  - {name: lenet, builtin: lenet, mode: train}
  - {name: bert, builtin: bert}
  # - {name: mine, file: models/mine.py}
  # The ops that a change to Paddle touches. On this machine, name it with `--since REF`, `--base-python` or both.
  # Released Paddle has many faults here, so one that the base's Paddle has too does not count. The workflows
  # need `paddle.base` for that: without it, harmless pull requests fail.
  - {name: touched, ops: changed, excuse_base_faults: true}

# What makes a pull request a compiler PR. Left out, it is the compiler's part of PaddlePaddle/Paddle.
# paths: ["paddle/cinn/**", "paddle/pir/**"]

# Where a commit's own Paddle comes from. Left out, the runner's Paddle is measured, and counts only if it
# was built from that commit.
# paddle:
#   wheel: https://wheels.example/{pr}/{sha}/paddlepaddle_gpu-0.0.0-cp310-cp310-linux_x86_64.whl
#   build: ci/build_wheel.sh "$WHEEL_DIR"
#   # With the base's Paddle, the comment marks pre-existing failures, and the full report shows the changed code.
#   base: https://wheels.example/{base_sha}/paddlepaddle_gpu-0.0.0-cp310-cp310-linux_x86_64.whl

automerge:
  allow_base_faults: true
#   label: automerge
#   mode: remove-only

# The config of cinn-diff. `cinn-diff run` measures it on this machine.
version: 1
baseline: static
# `prim` runs on any CPU, and does not test CINN. `cinn` needs a Paddle build with CINN, and a GPU.
candidate: cinn

models:
  - {name: lenet, builtin: lenet, mode: train}
  - {name: bert, builtin: bert}
  # The ops that a pull request touches. On this machine, name the change with `cinn-diff run --since REF`.
  - {name: touched, ops: changed}
  # - {name: mine, file: models/mine.py}

# What makes a pull request a compiler PR. Left out, it is the compiler's part of PaddlePaddle/Paddle.
# paths: ["paddle/cinn/**", "paddle/pir/**"]

# Where a commit's own Paddle comes from. Left out, the runner's Paddle is measured, and counts only if it
# was built from that commit.
# paddle:
#   wheel: https://wheels.example/{pr}/{sha}/paddlepaddle_gpu-0.0.0-cp310-cp310-linux_x86_64.whl
#   build: ci/build_wheel.sh "$WHEEL_DIR"

# automerge:
#   label: automerge
#   mode: remove-only

# The config of cinn-diff. `cinn-diff run` measures it on this machine.
version: 1
baseline: static
# Needs a Paddle build with CINN and a GPU; `cinn-diff doctor` checks a runner. `prim` runs on any CPU.
candidate: cinn

models:
  - {name: lenet, builtin: lenet, mode: train}
  - {name: bert, builtin: bert}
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

# Checks CINN's front end: decomposition, auto recompute, CSE and shape inference. A CPU wheel has them all, so
# the workflows can measure on GitHub's hosted runners:
#
#   cinn-diff init --update --source OWNER/cinn-diff@COMMIT --runner ubuntu-latest
#
# On a pull request, add `paddle.wheel` and `paddle.base`, which docs/deployment.md explains.
version: 1
baseline: static
candidate: frontend
speed: off
models:
  - {name: bert, builtin: bert, mode: train, dynamic: true, shapes: [[4, 32], [3, 7]]}
  - {name: llama, builtin: llama, mode: train, dynamic: true, shapes: [[4, 32], [3, 7]]}
  - {name: resnet18, builtin: resnet18, dynamic: true, batch_sizes: [4, 3]}
  - {name: touched, ops: changed, excuse_base_faults: on}

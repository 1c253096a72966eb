# A suite for every compiler PR: one model of each kind, with no downloads.
# It needs a Paddle build with CINN and a GPU. docs/config.md explains the keys.
version: 1
baseline: static
candidate: cinn
models:
  - {name: resnet50, builtin: resnet50, mode: train}
  - {name: mobilenet-v3, builtin: mobilenet_v3_small}
  - {name: bert, builtin: bert, mode: train}
  - {name: bert-amp, builtin: bert, mode: train, amp: O1}
  - {name: llama, builtin: llama, mode: train}
  - {name: llama-bfloat16, builtin: llama, mode: train, amp: {level: O2, dtype: bfloat16}, loss_curve: {steps: 20}}
  - {name: llama-dynamic, builtin: llama, dynamic: true, shapes: [[4, 32], [2, 48], [3, 7]]}
  - {name: vit, builtin: vit, mode: train}
  - {name: swin, builtin: swin}
  - {name: unet, builtin: unet, mode: train}
  # Released Paddle has faults in these, so give `paddle.base`, or list them as docs/sweep.md explains.
  - {name: touched, ops: changed, excuse_base_faults: on}
  - {name: sweep, ops: all, cases_per_op: 8, excuse_base_faults: on}

# Checks the three compilers in Paddle's CPU wheels, and CINN's front end. It needs no GPU and downloads nothing.
version: 1
baseline: static
candidate: prim
models:
  - {name: resnet18, builtin: resnet18, candidate: onednn}
  - {name: bert, builtin: bert, mode: train}
  - {name: llama, builtin: llama, batch_sizes: [4, 1], dynamic: true}
  - {name: llama-frontend, builtin: llama, candidate: frontend}
  - name: conv_bn
    file: models/conv_bn.py
    candidate: passes
    passes: [identity_op_clean_pass, conv2d_bn_fuse_pass, matmul_scale_fuse_pass]
    known_failure: {op: pd_op.batch_norm_, reason: batch norm is folded wrongly for NHWC}

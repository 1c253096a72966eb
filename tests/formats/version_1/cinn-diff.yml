# A version 1 config. It must keep opening with the same meaning, so never edit it.
version: 1
baseline: static
candidate: cinn
tolerance:
  rtol: 1e-3
  atol: 0.002
  float16: {rtol: 0.01}
timeout: 300
noise: off
env:
  OMP_NUM_THREADS: 1
paths: ["paddle/cinn/**", "paddle/pir/**"]
models:
  - {name: resnet50, builtin: resnet50, mode: train, batch_sizes: [16, 8], dynamic: true, amp: O2}
  - {name: 模型, file: my models/mine.py, options: {eps: 1e-5, layers: 2}}
  - {name: bert, script: model_zoo/bert/run_bert.sh, args: [--steps, 3]}
  - {name: dlinear, graphnet: samples/DLinear}
  - {name: ocr, saved: export/inference, inputs: export/inputs.npz, speed: {min_relative_speed: 0.9}}
  - name: fused
    file: models/conv_bn.py
    candidate: passes
    passes:
      - conv2d_bn_fuse_pass
    known_failure: {op: pd_op.batch_norm_, reason: NHWC folding}

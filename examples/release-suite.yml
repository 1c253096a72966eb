# A suite for `cinn-diff gate`: every builtin family, in eval and train, with AMP and dynamic shapes.
# It needs a Paddle build with CINN and two GPUs. docs/config.md explains the keys.
version: 1
baseline: static
candidate: cinn
timeout: {compile: 1800}
search_budget: 3600
speed: {min_speed_against_base: 0.95, max_first_call_against_base: 1.5}
models:
  - name: resnet50-224
    builtin: resnet50
    mode: train
    options: {input_shape: [3, 224, 224]}
    batch_sizes: [16, 8, 4, 2, 1]
  # Data-parallel training, timed with its gradient exchange.
  - name: resnet50-224-2-ranks
    builtin: resnet50
    mode: train
    world_size: 2
    options: {input_shape: [3, 224, 224]}
    batch_sizes: [16, 8, 4, 2, 1]
  - {name: bert-2-ranks, builtin: bert, mode: train, world_size: 2}

  - {name: alexnet, builtin: alexnet}
  - {name: alexnet-train, builtin: alexnet, mode: train}
  - {name: densenet121, builtin: densenet121}
  - {name: densenet121-train, builtin: densenet121, mode: train}
  - {name: googlenet, builtin: googlenet}
  - {name: googlenet-train, builtin: googlenet, mode: train}
  - {name: inception_v3, builtin: inception_v3}
  - {name: inception_v3-train, builtin: inception_v3, mode: train}
  - {name: lenet, builtin: lenet}
  - {name: lenet-train, builtin: lenet, mode: train}
  - {name: mobilenet_v1, builtin: mobilenet_v1}
  - {name: mobilenet_v1-train, builtin: mobilenet_v1, mode: train}
  - {name: mobilenet_v2, builtin: mobilenet_v2}
  - {name: mobilenet_v2-train, builtin: mobilenet_v2, mode: train}
  - {name: mobilenet_v3_large, builtin: mobilenet_v3_large}
  - {name: mobilenet_v3_large-train, builtin: mobilenet_v3_large, mode: train}
  - {name: resnet50, builtin: resnet50}
  - {name: resnet50-train, builtin: resnet50, mode: train}
  - {name: resnext50_32x4d, builtin: resnext50_32x4d}
  - {name: resnext50_32x4d-train, builtin: resnext50_32x4d, mode: train}
  - {name: shufflenet_v2_x1_0, builtin: shufflenet_v2_x1_0}
  - {name: shufflenet_v2_x1_0-train, builtin: shufflenet_v2_x1_0, mode: train}
  - {name: squeezenet1_1, builtin: squeezenet1_1}
  - {name: squeezenet1_1-train, builtin: squeezenet1_1, mode: train}
  - {name: vgg11, builtin: vgg11}
  - {name: vgg11-train, builtin: vgg11, mode: train}
  - {name: wide_resnet50_2, builtin: wide_resnet50_2}
  - {name: wide_resnet50_2-train, builtin: wide_resnet50_2, mode: train}
  - {name: bert, builtin: bert}
  - {name: bert-train, builtin: bert, mode: train}
  - {name: llama, builtin: llama}
  - {name: llama-train, builtin: llama, mode: train}
  - {name: swin, builtin: swin}
  - {name: swin-train, builtin: swin, mode: train}
  - {name: transformer, builtin: transformer}
  - {name: transformer-train, builtin: transformer, mode: train}
  - {name: unet, builtin: unet}
  - {name: unet-train, builtin: unet, mode: train}
  - {name: vit, builtin: vit}
  - {name: vit-train, builtin: vit, mode: train}

  - {name: resnet50-amp, builtin: resnet50, mode: train, amp: O1}
  - {name: bert-amp, builtin: bert, mode: train, amp: O1}
  - {name: vit-amp-o2, builtin: vit, amp: O2}
  - {name: swin-bfloat16, builtin: swin, amp: {level: O1, dtype: bfloat16}}
  - {name: llama-bfloat16, builtin: llama, mode: train, amp: {level: O2, dtype: bfloat16}, loss_curve: {steps: 20}}

  - {name: resnet18-dynamic, builtin: resnet18, mode: train, dynamic: true, batch_sizes: [4, 7]}
  - {name: bert-dynamic, builtin: bert, mode: train, dynamic: true, shapes: [[4, 32], [2, 48], [3, 7]]}
  - {name: llama-dynamic, builtin: llama, mode: train, dynamic: true, shapes: [[4, 32], [2, 48], [3, 7]]}
  - {name: swin-dynamic, builtin: swin, dynamic: true, batch_sizes: [4, 3]}
  - {name: unet-dynamic, builtin: unet, dynamic: true, shapes: [[4, 4, 16, 16], [4, 4, 24, 8]]}

  # docs/sweep.md explains these, and how to list the faults that a release already has.
  - {name: sweep, ops: all}
  - {name: generated, generated: {count: 2000, seed: 0}}
  - {name: schedules, schedules: all}
  - {name: frontend, ops: all, candidate: frontend}

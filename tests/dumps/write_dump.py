"""Runs under a real Paddle: trains a small net, dumped by Paddle's own flag.

usage: write_dump.py FOLDER
`changed` differs from `base` in the slope of the second of three leaky_relu ops, and so from that op onwards.
"""

import os
import sys

os.environ.update(FLAGS_enable_pir_api="0", FLAGS_save_static_runtime_data="1")

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional


def dump(name, slope=0.1, steps=1, seed=0):
    paddle.set_flags({"FLAGS_static_runtime_data_save_path": os.path.join(sys.argv[1], name)})
    paddle.seed(seed)
    main = paddle.static.Program()
    startup = paddle.static.Program()
    with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard():
        x = paddle.static.data("x", [4, 3, 8, 8])
        hidden = functional.leaky_relu(nn.BatchNorm2D(4)(nn.Conv2D(3, 4, 3)(x)), 0.1)
        hidden = functional.leaky_relu(nn.Linear(144, 16)(hidden.flatten(1)), slope)
        hidden = nn.Linear(16, 16)(hidden) + functional.silu(nn.Linear(16, 16)(hidden))
        loss = paddle.mean(functional.leaky_relu(nn.Linear(16, 5)(hidden), 0.1))
        paddle.optimizer.SGD(0.1).minimize(loss)
    paddle.static.Executor(paddle.CPUPlace()).run(startup)
    feed = {"x": np.random.default_rng(0).standard_normal(x.shape, dtype=np.float32)}
    for _ in range(steps):
        # From an executor's second step on, Paddle's dump races with its garbage collector and can raise.
        paddle.static.Executor(paddle.CPUPlace()).run(main, feed=feed, fetch_list=[loss])


paddle.enable_static()
dump("base")
dump("changed", slope=0.3)
dump("again")
dump("reseeded", seed=1)
dump("base, two steps", steps=2)
dump("changed, two steps", slope=0.3, steps=2)
dump("base, no step", steps=0)
dump("changed, no step", slope=0.3, steps=0)

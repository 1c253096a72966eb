"""Run from the repository's root: python tools/train.py configs/width.txt"""

import sys

import paddle

width = int(open(sys.argv[1]).read())
net = paddle.jit.to_static(paddle.nn.Sequential(paddle.nn.Linear(width, width), paddle.nn.GELU()))
for _ in range(3):
    net(paddle.randn([2, width]))

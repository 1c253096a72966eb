"""A detector-style model, whose one argument is a dict."""

import paddle


class Net(paddle.nn.Layer):
    def forward(self, batch):
        return paddle.nn.functional.gelu(batch["image"]) * batch["scale"]


def build():
    return Net(), {"image": paddle.randn([2, 4]), "scale": paddle.ones([2, 1])}

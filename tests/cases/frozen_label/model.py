"""The target is data: it is declared, and built, with stop_gradient=True."""

import paddle


class LayerCase(paddle.nn.Layer):
    def forward(self, score, target):
        return paddle.nn.functional.binary_cross_entropy_with_logits(score, target)


def create_inputspec():
    return (
        paddle.static.InputSpec([4, 3], "float32", stop_gradient=False),
        paddle.static.InputSpec([4, 3], "float32", stop_gradient=True),
    )


def create_tensor_inputs():
    score, target = paddle.randn([4, 3]), paddle.rand([4, 3])
    score.stop_gradient, target.stop_gradient = False, True
    return score, target

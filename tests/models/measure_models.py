"""Runs in a child process, under the Paddle being tested: builds the named models and prints what it saw."""

import hashlib
import inspect
import json
import sys

import numpy as np
import paddle

from cinn_diff.core.errors import CannotJudge
from cinn_diff.worker.models.builtin import OWN_BUILDERS, build_builtin


def outputs(layer, inputs):
    found = layer(*map(paddle.to_tensor, inputs))
    return [tensor.numpy() for tensor in paddle.utils.flatten(found)]


def sizes(name, **options):
    layer, inputs = build_builtin(name, 0, **options)
    found = {"inputs": [array.shape for array in inputs]}
    for mode in ("eval", "train"):
        getattr(layer, mode)()
        with paddle.no_grad():
            first, second = outputs(layer, inputs), outputs(layer, inputs)
        found[mode] = [float(np.sqrt(np.mean(np.square(array, dtype="f8")))) for array in first]
        found[f"{mode} varies"] = not np.array_equal(first[0], second[0])
    return found


def traced(name):
    """The largest gap from eager, for one program with an unknown batch size run at two sizes."""
    layer, inputs = build_builtin(name, 0)
    layer.eval()
    batches = [inputs, [array[:3] for array in inputs]]
    expected = [outputs(layer, batch) for batch in batches]
    spec = [paddle.static.InputSpec([-1, *array.shape[1:]], array.dtype.name) for array in inputs]
    static = paddle.jit.to_static(layer, input_spec=spec, full_graph=True, backend=None)
    actual = [outputs(static, batch) for batch in batches]
    pairs = zip(paddle.utils.flatten(expected), paddle.utils.flatten(actual), strict=True)
    gap = max(float(np.abs(a - b).max()) for a, b in pairs)
    static.train()
    results = paddle.utils.flatten(static(*map(paddle.to_tensor, inputs)))
    sum((result * paddle.randn(result.shape)).sum() for result in results).backward()
    idle = [
        name
        for name, weight in layer.named_parameters()
        if weight.grad is None or not weight.grad.numpy().any()
    ]
    return {"gap": gap, "without gradient": idle}


def digest(name, seed):
    layer, inputs = build_builtin(name, seed)
    arrays = [*inputs, *(tensor.numpy() for tensor in layer.state_dict().values())]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def refusal(name, **options):
    try:
        build_builtin(name, 0, **options)
    except CannotJudge as problem:
        return str(problem)
    return None


def names():
    return [*OWN_BUILDERS, "lenet", *dict(inspect.getmembers(paddle.vision.models, inspect.isfunction))]


if __name__ == "__main__":
    answers = {key: globals()[job](**options) for key, (job, options) in json.loads(sys.argv[1]).items()}
    print(json.dumps(answers))

"""Prints a case as text: a few lines to read, or a model file that runs without cinn-diff."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core.arrays import is_float, precision, widen
from .case import Case, Dtype, Input, Ref, Step

DATA_FILE = "case.npz"
MAX_SPELT_OUT = 12
MODEL_FILE = '''"""{title}

It is a model file for `file:`. Its numbers are in {data} beside it.
"""

from pathlib import Path

import numpy as np
import paddle

DATA = np.load(Path(__file__).with_name("{data}"))
# -1 is a size that the compiler does not know.
SHAPES = {shapes}


class LayerCase(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
{weights}
    def forward({parameters}):
{body}


def create_numpy_inputs():
    return [DATA[name] for name in SHAPES]


def create_inputspec():
    return [paddle.static.InputSpec(shape, DATA[name].dtype) for name, shape in SHAPES.items()]
'''


def input_name(case: Case, index: int) -> str:
    return f"{'w' if case.inputs[index].weight else 'x'}{index}"


def case_lines(case: Case, data_set: int = 0) -> list[str]:
    """Return the case as lines of Python that run after `import paddle`.

    A small input is written with its own numbers, to three digits. A larger one is drawn from a similar
    range.
    """
    made = [
        f"{input_name(case, index)} = {_input(given, data_set)}" for index, given in enumerate(case.inputs)
    ]
    return [*made, *_calls(case), f"print({_returned(case)})"]


def model_file(case: Case, title: str) -> str:
    """Return the source of a model file that runs the case."""
    named = [(input_name(case, index), given) for index, given in enumerate(case.inputs)]
    weights = [name for name, given in named if given.weight]
    shapes = {name: given.declared_shape for name, given in named if not given.weight}
    made = [
        line
        for name in weights
        for line in (
            f'self.{name} = self.create_parameter(DATA["{name}"].shape, dtype=DATA["{name}"].dtype.name)',
            f'self.{name}.set_value(DATA["{name}"])',
        )
    ]
    body = [f"{name} = self.{name}" for name in weights]
    body += [f"{name}.stop_gradient = True" for name, given in named if given.frozen]
    body += [*_calls(case), f"return [{_returned(case)}]"]
    return MODEL_FILE.format(
        title=title,
        data=DATA_FILE,
        shapes=shapes,
        weights="".join(f"        {line}\n" for line in made),
        parameters=", ".join(["self", *shapes]),
        body="\n".join(f"        {line}" for line in body),
    )


def _input(given: Input, data_set: int) -> str:
    """Return Python that makes this input: its values if they are few, or else a random draw."""
    shape = list(given.shape)
    domain = given.fill.domain
    if 0 < math.prod(shape) <= MAX_SPELT_OUT and not given.dtype.startswith("complex"):
        array = given.array(data_set)
        numbers = (
            np.vectorize(lambda number: float(f"{number:.3g}"))(widen(array)) if is_float(array) else array
        )
        text = f'paddle.to_tensor({_value(None, numbers.tolist())}, "{given.dtype}")'
    else:
        high = min(domain.high, max(domain.low, 0) + 2) if math.isinf(domain.high) else domain.high
        if domain.gap:
            low = max(domain.low, domain.gap)
        elif math.isinf(domain.low):
            low = min(high, 0) - 2
        else:
            low = domain.low
        if precision(given.dtype):
            drawn = f"paddle.uniform({shape}, min={low:g}, max={high:g})"
        else:
            ends = (0, 2) if given.dtype == "bool" else (math.ceil(low), math.floor(high) + 1)
            drawn = f"paddle.randint({ends[0]}, {ends[1]}, {shape})"
        text = drawn if given.dtype in ("float32", "int64") else f'{drawn}.astype("{given.dtype}")'
    remarks = ["a parameter"] if given.weight else []
    remarks += [f"compiled for {given.declared_shape}"] if given.unknown else []
    return f"{text}  # {'; '.join(remarks)}" if remarks else text


def _returned(case: Case) -> str:
    return ", ".join(f"y{index}" for index in case.outputs)


def _calls(case: Case) -> list[str]:
    lines = []
    first = 0
    for step in case.steps:
        lines += _call(case, step, [f"y{first + place}" for place in range(step.results)])
        first += step.results
    return lines


def _call(case: Case, step: Step, names: list[str]) -> list[str]:
    """Return the lines of Python that make one call and assign its results to `names`."""
    shown = [_value(case, argument) for argument in step.args]
    shown += [f"{key}={_value(case, argument)}" for key, argument in step.kwargs.items()]
    if step.api == "Tensor.__setitem__":
        return [f"{names[0]} = {shown[0]}.clone()", f"{names[0]}[{shown[1]}] = {shown[2]}"]
    if step.api.startswith("Tensor.") and step.args:
        call = f"{shown[0]}.{step.api.removeprefix('Tensor.')}({', '.join(shown[1:])})"
    else:
        call = f"paddle.{step.api}({', '.join(shown)})"
    if step.packaging == "bare":
        return [f"{names[0]} = {call}"]
    if step.packaging == "sequence":
        return [f"[{', '.join(names)}] = {call}"]
    return [
        f"[{', '.join(names)}] = [y for y in paddle.utils.flatten({call}) if hasattr(y, 'stop_gradient')]"
    ]


def _value(case: Case | None, value: Any) -> str:
    """Return an argument as Python source."""
    match value:
        case Ref(is_input, index):
            return input_name(case, index) if case and is_input else f"y{index}"
        case Dtype(name):
            return f"paddle.{name}"
        case list():
            return f"[{', '.join(_value(case, item) for item in value)}]"
        case tuple():
            return f"({', '.join(_value(case, item) for item in value)}{',' * (len(value) == 1)})"
        case slice():
            return f"slice{_value(case, (value.start, value.stop, value.step))}"
        case complex():
            return f"complex{_value(case, (value.real, value.imag))}"
        case float() if not math.isfinite(value):
            return f'float("{value}")'
    return repr(value)

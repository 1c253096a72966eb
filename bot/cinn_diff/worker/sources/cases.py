"""The `ops`, `generated` and `calls` sources: several cases side by side, as one model."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import paddle
from paddle.base.framework import EagerParamBase

from ...cases.case import Case
from ...wire.capture_request import Capture
from ..cases.calling import run_case
from .model import Model


class PackLayer(paddle.nn.Layer):
    """Runs independent cases side by side. Their inputs, weights and outputs are numbered consecutively."""

    def __init__(self, cases: Sequence[Case]) -> None:
        super().__init__()
        self.cases = cases
        self.weights = paddle.nn.ParameterList()
        for given in (given for case in cases for given in case.inputs if given.weight):
            weight = EagerParamBase(shape=list(given.shape), dtype=given.dtype, trainable=not given.frozen)
            weight.get_tensor().set(given.array(), paddle.framework._current_expected_place())
            self.weights.append(weight)

    @paddle.jit.not_to_static
    def run(self, tensors: Sequence[Any]) -> list[Any]:
        """Run each case on its share of the inputs and weights, and return all the outputs."""
        weights = iter(self.weights)
        if not paddle.in_dynamic_mode():
            weights = map(paddle.pir.core._convert_into_value, self.weights)
        plain = iter(tensors)
        fed = ([next(weights if given.weight else plain) for given in case.inputs] for case in self.cases)
        return list(itertools.chain.from_iterable(map(run_case, self.cases, fed)))

    def forward(self, tensors):  # type: ignore[no-untyped-def]  # to_static recompiles this from its source
        return self.run(tensors)


def load(request: Capture) -> Model:
    """Return the request's cases as one model, with both input sets."""
    cases: Sequence[Case] = request.options["cases"]
    plain = [given for case in cases for given in case.inputs if not given.weight]
    return Model(
        PackLayer(cases),
        [[given.array() for given in plain]],
        [given.declared_shape for given in plain],
        frozen_inputs=frozenset(place for place, given in enumerate(plain) if given.frozen),
        other_inputs=[[given.array(data_set=1) for given in plain]],
    )

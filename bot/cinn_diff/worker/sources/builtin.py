"""The `builtin` source."""

from __future__ import annotations

from ...wire.capture_request import Capture
from ..models.builtin import build_builtin
from .model import Model


def load(request: Capture) -> Model:
    """Build the builtin model that the request names, with this rank's inputs."""
    layer, inputs = build_builtin(request.target, request.seed, request.rank, **request.options)
    return Model(layer, list(inputs), copyable=True, has_own_data=True)

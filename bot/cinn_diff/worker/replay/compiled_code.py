"""Gives the code that a pipeline made, for comparing two Paddles."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...core.arrays import digest_of
from ...core.code.diff import Compiled, stable_form
from ...wire.content_digests import file_digest
from ...wire.requests import Compile, Stage
from ..device import build_digest
from ..pipelines.build import BuildRequest, build_class
from .replayer import Replayer


def compile_subgraph(request: Compile, replayer: Replayer, enter: Callable[[Stage], None]) -> Compiled:
    """Return the code of a subgraph with a digest of its results. A cached build is reused where possible."""
    workload = replace(request.workload, with_code=request.workload.pipeline.kind.exports, earlier={})
    program = replayer.program(workload)
    # Output gradients are drawn by value id, and one more op in a neighbouring case would shift the ids.
    places = {value: place for place, value in enumerate(workload.subgraph.outputs)}
    origins = [places.get(value, 0) for value in range(len(program.values))]
    build_request = BuildRequest(replace(program, origins=origins), workload)
    if not request.run:
        enter("compile")
        return Compiled(stable_form(build_class(workload.pipeline)(build_request).code()), "")
    build, _ = replayer.build_and_run(build_request)
    results = digest_of(array for array in build.results() if array is not None)
    build.unload()
    return Compiled(stable_form(build.code()), results)


def digest_paddle() -> bytes:
    """Digest the Paddle build together with any `sitecustomize` module, since that may patch Paddle."""
    hook = getattr(sys.modules.get("sitecustomize"), "__file__", None)
    return f"{build_digest()} {file_digest(Path(hook)) if hook else ''}".encode()

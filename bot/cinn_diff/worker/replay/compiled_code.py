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
    """A build that the run has made already serves."""
    workload = replace(request.workload, with_code=request.workload.pipeline.kind.exports, earlier={})
    program = replayer.program(workload)
    # Output gradients are drawn by value id, which one op more in a neighbouring case would shift.
    places = {value: place for place, value in enumerate(workload.subgraph.outputs)}
    origins = [places.get(value, 0) for value in range(len(program.values))]
    order = BuildRequest(replace(program, origins=origins), workload)
    if not request.run:
        enter("compile")
        return Compiled(stable_form(build_class(workload.pipeline)(order).code()), "")
    build, _ = replayer.build_and_run(order)
    results = digest_of(array for array in build.results() if array is not None)
    build.unload()
    return Compiled(stable_form(build.code()), results)


def digest_paddle() -> bytes:
    """Digest the build, and any site hook, since that may patch it."""
    hook = getattr(sys.modules.get("sitecustomize"), "__file__", None)
    return f"{build_digest()} {file_digest(Path(hook)) if hook else ''}".encode()

"""Gives the code that a pipeline made, for comparing two Paddles."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import paddle

from ...core.arrays import digest_of
from ...core.code.diff import Compiled, stable_form
from ...wire.requests import Compile, Stage
from ..pipelines.build import BuildOrder, build_class
from .replayer import Replayer

BLOCK = 1 << 22


def compile_piece(request: Compile, replayer: Replayer, enter: Callable[[Stage], None]) -> Compiled:
    """A build that the run has made already serves."""
    workload = replace(request.workload, with_code=request.workload.pipeline.kind.exports, earlier={})
    program = replayer.program(workload)
    # Output gradients are drawn by value id, which one op more in a neighbouring case would shift.
    places = {value: place for place, value in enumerate(workload.piece.outputs)}
    origins = [places.get(value, 0) for value in range(len(program.values))]
    order = BuildOrder(replace(program, origins=origins), workload)
    if not request.run:
        enter("compile")
        return Compiled(stable_form(build_class(workload.pipeline)(order).code()), "")
    build, _ = replayer.build_and_run(order)
    results = digest_of(array for array in build.results() if array is not None)
    build.unload()
    return Compiled(stable_form(build.code()), results)


def digest_paddle() -> bytes:
    """By content, because each run installs the base anew. A site hook may patch it, so that counts too."""
    top, checksum, size = Path(paddle.__file__).parent, 0, 0
    hook = getattr(sys.modules.get("sitecustomize"), "__file__", None)
    for path in (*sorted([*top.rglob("*.py"), *top.rglob("*.so*")]), *([Path(hook)] if hook else [])):
        with path.open("rb") as file:
            while block := file.read(BLOCK):
                checksum, size = zlib.crc32(block, checksum), size + len(block)
    return f"{paddle.__version__} {paddle.version.commit} {checksum:08x} {size}".encode()

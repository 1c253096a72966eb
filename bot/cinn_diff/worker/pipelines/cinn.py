"""The `cinn` pipeline. Written from Paddle's source; it has not run on a build that has CINN.

Its flags are in the worker's environment, because some are read only when Paddle is imported.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import paddle
from paddle.base.libpaddle import pir

from ...core.code.cinn_dumps import fusion_groups, kernels
from ...core.compare.runs import CompileStats
from ...core.errors import Unavailable
from ...core.pipelines import Pipeline
from ..device import on_gpu
from ..pir.programs import all_ops
from .build import BuildRequest
from .frontend import ShapeCheckedBuild


class CinnBuild(ShapeCheckedBuild):
    backend = "CINN"

    def __init__(self, order: BuildRequest) -> None:
        """CINN appends to its dumps, so what they gain meanwhile is this build's."""
        files = _dump_files() if order.workload.pipeline.keeps_code else ()
        starts = [file.stat().st_size for file in files]
        super().__init__(order)
        self._dumps = [_text_from(file, start) for file, start in zip(files, starts, strict=True)]

    def code(self) -> str:
        if not self._dumps:
            return ""
        programs, source = self._dumps
        return "".join(f"{part}\n" for part in (*fusion_groups(programs), *kernels(source)))

    @classmethod
    def require(cls, pipeline: Pipeline) -> None:
        # Since 3.1, Paddle runs plain kernels without a word when any of this is missing.
        if not paddle.is_compiled_with_cinn():
            raise Unavailable(
                f"Paddle {paddle.__version__} was built without CINN. Install paddlepaddle-gpu 3.x from "
                "Paddle's own index, or build with -DWITH_CINN=ON -DWITH_GPU=ON. "
                "On a CPU, use candidate: prim."
            )
        if not on_gpu():
            raise Unavailable("CINN needs a GPU, and none is in use. Check the driver and the device key.")

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Counts the programs that reach CINN: a subgraph such as a lone convolution rightly gets no kernel."""
        apply_cinn_pass = pir.apply_cinn_pass
        self._lowered = 0
        self._given: Counter[str] = Counter()

        # Whatever else it takes and gives, because the PR under test may change that.
        def counted(program: Any, *args: Any, **kwargs: Any) -> Any:
            self._given.update(op.name() for op in all_ops(program))
            result = apply_cinn_pass(program, *args, **kwargs)
            self._lowered += 1
            return result

        pir.apply_cinn_pass = counted
        try:
            yield
        finally:
            pir.apply_cinn_pass = apply_cinn_pass

    def prove(self) -> CompileStats:
        left = Counter(name for name in self.op_names if name.startswith("pd_op."))
        plain = tuple(name for name, count in self._given.items() if left[name] >= count)
        switched_on = self._lowered >= len(self.programs)
        return CompileStats(switched_on, self.cinn_kernels, self.cinn_kernels, plain_ops=plain)


@cache
def _dump_files() -> tuple[Path, Path]:
    """Empty at first, as CINN would make them: an earlier worker may have written there."""
    folder = Path(os.environ["FLAGS_logging_pir_py_code_dir"])
    folder.mkdir(exist_ok=True)
    files = folder / "fusion_op_programs.py", Path(os.environ["FLAGS_cinn_source_code_save_path"])
    for file in files:
        file.write_bytes(b"")
    return files


def _text_from(file: Path, start: int) -> str:
    with file.open("rb") as opened:
        opened.seek(start)
        return opened.read().decode(errors="replace")

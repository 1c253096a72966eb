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

    def __init__(self, request: BuildRequest) -> None:
        """Compile the subgraph, and keep the text that CINN appends to its dump files meanwhile."""
        files = _dump_files() if request.workload.pipeline.keeps_code else ()
        starts = [file.stat().st_size for file in files]
        super().__init__(request)
        self._dumps = [_text_from(file, start) for file, start in zip(files, starts, strict=True)]

    def code(self) -> str:
        """Return the fusion groups and kernels that CINN dumped, or an empty string."""
        if not self._dumps:
            return ""
        programs, source = self._dumps
        return "".join(f"{part}\n" for part in (*fusion_groups(programs), *kernels(source)))

    @classmethod
    def require(cls, pipeline: Pipeline) -> None:
        """Raise Unavailable unless Paddle was built with CINN and is using a GPU."""
        # Since 3.1, Paddle silently runs plain kernels when CINN or the GPU is missing.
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
        """Count the programs that reach CINN.

        Kernels are no proof: a lone convolution correctly gets none.
        """
        apply_cinn_pass = pir.apply_cinn_pass
        self._lowered = 0
        self._given: Counter[str] = Counter()

        # Accept any further arguments and any result, because the PR under test may change them.
        def counted(program: Any, *args: Any, **kwargs: Any) -> Any:
            """Apply the CINN pass, and count the program and its ops."""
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
        """Return whether every program reached CINN, its kernel count, and the ops left plain."""
        left = Counter(name for name in self.op_names if name.startswith("pd_op."))
        plain = tuple(name for name, count in self._given.items() if left[name] >= count)
        switched_on = self._lowered >= len(self.programs)
        return CompileStats(switched_on, self.cinn_kernels, self.cinn_kernels, plain_ops=plain)


@cache
def _dump_files() -> tuple[Path, Path]:
    """Return CINN's two dump files.

    The first call empties them, since an earlier worker may have used them.
    """
    folder = Path(os.environ["FLAGS_logging_pir_py_code_dir"])
    folder.mkdir(exist_ok=True)
    files = folder / "fusion_op_programs.py", Path(os.environ["FLAGS_cinn_source_code_save_path"])
    for file in files:
        file.write_bytes(b"")
    return files


def _text_from(file: Path, start: int) -> str:
    """Return the file's text from the byte offset `start` onwards."""
    with file.open("rb") as opened:
        opened.seek(start)
        return opened.read().decode(errors="replace")

"""The `cinn` pipeline. Written from Paddle's source; it has not run on a build that has CINN.

Its flags are in the worker's environment, because some are read only when Paddle is imported.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import paddle
from paddle.base.libpaddle import pir

from ...core.errors import Unavailable
from ...core.judge.runs import Engagement
from ...core.pipelines import Pipeline
from ..device import on_gpu
from ..programs import all_ops
from .frontend import ShapeCheckedBuild


class CinnBuild(ShapeCheckedBuild):
    backend = "CINN"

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
        """Counts the programs that reach CINN: a piece such as a lone convolution rightly gets no kernel."""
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

    def prove(self) -> Engagement:
        left = Counter(name for name in self.op_names if name.startswith("pd_op."))
        plain = tuple(name for name, count in self._given.items() if left[name] >= count)
        switched_on = self._lowered >= len(self.programs)
        return Engagement(switched_on, self.cinn_kernels, self.cinn_kernels, plain_ops=plain)

"""Maps a change to the *areas* of the compiler that it touches, by the paths of its files."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

# Everything between a model and CINN's kernels in PaddlePaddle/Paddle.
PADDLE_COMPILER_PATHS = [
    "paddle/cinn/**",
    "paddle/pir/**",
    "paddle/fluid/pir/**",
    "paddle/fluid/prim/**",
    "paddle/fluid/primitive/**",
    "paddle/fluid/pybind/pir*",
    "paddle/fluid/framework/new_executor/instruction/cinn_*",
    "python/paddle/base/executor.py",
    "python/paddle/cinn/**",
    "python/paddle/cinn_config/**",
    "python/paddle/decomposition/**",
    "python/paddle/jit/**",
    "cmake/cinn.cmake",
    "cmake/cinn/**",
]
CINN_PASSES = "paddle/cinn/hlir/dialect/operator/transforms/"
# A file belongs to the first area whose pattern starts its path.
AREAS = {
    "recompute": r"python/paddle/decomposition/recompute",
    "schedule": r"paddle/cinn/(ir/(group_)?schedule|auto_schedule)/|python/paddle/cinn_config/",
    "shapes": r"paddle/pir/\w+/dialect/shape/|paddle/fluid/pir/.*(symbolic|shape_optimization)"
    r"|paddle/cinn/.*(symbolic|dim_expr|shape_op|generate_shape|broadcast_tree|dynamic_dim|sym_expr)",
    "fusion": rf"paddle/cinn/(operator_fusion/|hlir/framework/pir/trivial_op)|{CINN_PASSES}(?!lowering_pass)"
    r"|paddle/fluid/pir/transforms/(build_cinn_pass|sub_graph_)",
    "codegen": r"(python/)?paddle/cinn/|paddle/fluid/framework/new_executor/instruction/cinn_|cmake/cinn",
    "decomposition": r"paddle/fluid/prim(itive)?/|python/paddle/decomposition/"
    r"|paddle/fluid/pir/.*(decomp|vjp)",
    "passes": r"paddle/fluid/pir/(transforms|drr)/|paddle/pir/\w+/(pass|pattern_rewrite)/",
    "tracing": r"python/paddle/jit/",
    # How ops and programs are defined, built and saved.
    "ir": r"paddle/(fluid/)?pir/|paddle/fluid/pybind/pir",
}
# Code in these areas serves one op at a time. So if the change names ops, they are used in place of the area.
ONLY_WITHOUT_OPS = ("decomposition", "passes", "ir")
# For a change to the compiler that names neither an op nor an area.
OTHER = "other"


def touched_areas(paths: Iterable[str], ops: Collection[str] = ()) -> list[str]:
    """Return the sorted areas that these paths touch. `ops` are the ops that the same change touches."""
    inside = [path for path in paths if any(fnmatchcase(path, pattern) for pattern in PADDLE_COMPILER_PATHS)]
    found = {area for area in map(_area_of, inside) if area and not (ops and area in ONLY_WITHOUT_OPS)}
    return sorted(found) or ([OTHER] if inside and not ops else [])


def _area_of(path: str) -> str | None:
    return next((area for area, pattern in AREAS.items() if re.match(pattern, path)), None)

"""Warns of flags that older instructions name, and that Paddle 3 silently ignores."""

from __future__ import annotations

from collections.abc import Iterable

_DETERMINISTIC = "use FLAGS_cudnn_deterministic, which cinn-diff sets for you"
_DUMPS = "cinn-diff captures programs itself"
_PICTURES = "use FLAGS_logging_pir_py_code_dir, whose files cinn-diff saves for each failing slice"
ADVICE = {
    "FLAGS_cudnn_deterministc": f"is misspelt; {_DETERMINISTIC}",
    "FLAGS_cinn_cudnn_deterministc": f"misspells FLAGS_cinn_cudnn_deterministic; {_DETERMINISTIC}",
    "FLAGS_cinn_cudnn_deterministic": f"is not read from the environment; {_DETERMINISTIC}",
    "FLAGS_cinn_parallel_compile_size": "was removed; use FLAGS_cinn_compile_thread_num",
    "FLAGS_cinn_use_op_fusion": "does nothing in Paddle 3; FLAGS_enable_fusion_fallback undoes the fusions",
    "FLAGS_use_reduce_split_pass": "does nothing in Paddle 3; remove it",
    "FLAGS_cinn_pass_visualize_dir": f"does nothing in Paddle 3; {_PICTURES}",
    "FLAGS_cinn_subgraph_graphviz_dir": f"does nothing in Paddle 3; {_PICTURES}",
    "FLAGS_save_static_runtime_data": f"writes nothing in Paddle 3; {_DUMPS}",
    "FLAGS_static_runtime_data_save_path": f"writes nothing in Paddle 3; {_DUMPS}",
}


def flag_warnings(names: Iterable[str]) -> list[str]:
    """Return a warning, with advice, for each of these names that is an obsolete flag."""
    return [f"{name} {ADVICE[name]}." for name in names if name in ADVICE]

"""The environment of every process that runs Paddle: no secrets, and the flags that define its pipeline."""

from __future__ import annotations

import platform
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from ...core.obsolete_flags import flag_warnings
from ...core.pipelines import Pipeline
from ...core.search.blame import DENY_FLAG
from ...wire.read_journal import VARIABLE as JOURNAL_VARIABLE

# The variables that workers do not get: credentials, and the files through which a workflow step could
# control later steps.
WITHHELD = re.compile(
    r"(^|_)(TOKEN|SECRETS?|PASSWORD|PASSWD|CREDENTIALS?|PAT|KEY|AUTH)($|_)|TOKEN$|^(ACTIONS|INPUT)_"
    r"|^GITHUB_(ENV|OUTPUT|PATH|STATE|STEP_SUMMARY)$|^GIT_CONFIG_",
    re.IGNORECASE,
)
GITHUB_TOKEN = re.compile(r"\b(gh[opsur]_|github_pat_)\w{16}")
# A config may override CHECKING and DEFAULTS. CHECKING makes a GPU's results repeatable and exact, but
# slower.
CHECKING = {
    "FLAGS_cudnn_deterministic": "1",
    "FLAGS_embedding_deterministic": "1",
    "NVIDIA_TF32_OVERRIDE": "0",
}
DEFAULTS = {
    # SOT would leave small graphs to eager mode, where nothing captures them.
    "MIN_GRAPH_SIZE": "0",
    "PYTHONFAULTHANDLER": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
}
# Each of these would switch a compiler on for both sides, or off for the candidate. The worker sets them
# itself.
PIPELINE_SWITCHES = (
    *("FLAGS_use_cinn", "FLAGS_prim_all", "FLAGS_prim_forward", "FLAGS_prim_backward"),
    *("FLAGS_use_mkldnn", "FLAGS_use_onednn", "FLAGS_enable_pir_api", "ENABLE_CINN_IN_DY2ST"),
)
# People read CINN's names for ops in its kernels, but the deny list is asked first under Paddle's. Denying
# only `reduce_sum` lets `sum` be converted to it, and then leaves that op with no kernel.
PADDLE_NAMES = {
    **{f"reduce_{op}": op for op in ("sum", "max", "min", "prod")},
    "broadcast": "expand",
    "broadcast_to": "expand",
    "elementwise_add": "add",
    "elementwise_mul": "multiply",
    "fill_constant": "full",
    "reverse": "flip",
    "select": "where",
    "uniform_random": "uniform",
}
# This variable slows every kernel launch, so it must not be set during timing.
LAUNCH_BLOCKING = "CUDA_LAUNCH_BLOCKING"
# With this, glibc aborts as soon as a block is freed whose end was overwritten.
HEAP_CHECKS = {"MALLOC_CHECK_": "3"}
# Since this version, glibc keeps those checks in a library of their own.
HEAP_CHECK_GLIBC = (2, 34)
HEAP_CHECK_LIBRARY = "libc_malloc_debug.so.0"
# The folder, inside the scratch folder, in which processes list what they read.
JOURNAL = "reads"


def inherited_variables(shell: Mapping[str, str]) -> dict[str, str]:
    """Return the shell variables that workers inherit.

    No FLAGS_* variable is inherited, so that only the config determines what is measured.
    """
    return {
        name: value
        for name, value in shell.items()
        if not (
            name.startswith("FLAGS_") or name in (LAUNCH_BLOCKING, JOURNAL_VARIABLE) or WITHHELD.search(name)
        )
        and not GITHUB_TOKEN.search(value)
    }


def paddle_environment(shell: Mapping[str, str], pipeline: Pipeline, scratch: Path) -> dict[str, str]:
    """Return the environment of a process that runs the pipeline."""
    inherited = inherited_variables(shell)
    chosen = {**inherited, **({} if pipeline.as_users_run_it else CHECKING), **DEFAULTS, **dict(pipeline.env)}
    if HEAP_CHECKS.items() <= chosen.items() and _glibc_version() >= HEAP_CHECK_GLIBC:
        chosen["LD_PRELOAD"] = f"{chosen.get('LD_PRELOAD', '')} {HEAP_CHECK_LIBRARY}".strip()
    if denied := chosen.get(DENY_FLAG):
        chosen[DENY_FLAG] = ";".join(dict.fromkeys(PADDLE_NAMES.get(op, op) for op in denied.split(";")))
    return {name: value for name, value in chosen.items() if name not in PIPELINE_SWITCHES} | {
        "ENABLE_CINN_IN_DY2ST": "0",
        **pipeline.kind.env,
        **(_code_dumps(pipeline, scratch) if pipeline.keeps_code else {}),
        # Watching reads costs a little time, so it is off during timing.
        **({} if pipeline.as_users_run_it else {JOURNAL_VARIABLE: str(scratch / JOURNAL)}),
        # CINN's disk cache checks no build identity, so one PR's kernels could be served to another.
        "FLAGS_enable_cinn_kernel_cache": "0",
        "FLAGS_cinn_kernel_cache_save_path": f"{scratch}/cinn/",
        # The predictor reports its rewrites at this level.
        "GLOG_minloglevel": "0",
        "TMPDIR": str(scratch),
    }


def _glibc_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", platform.libc_ver()[1])))


def _code_dumps(pipeline: Pipeline, scratch: Path) -> dict[str, str]:
    """Return the variables that make the compiler dump its code into the scratch folder."""
    dumps = {name: path.format(folder=scratch / "code") for name, path in pipeline.kind.dump_env.items()}
    # A kernel that comes from the compile cache is not dumped again.
    return dumps | ({"FLAGS_enable_cinn_compile_cache": "0"} if pipeline.kind.caches_kernels else {})


def flag_notes(names: Collection[str]) -> list[str]:
    """Return a note for each of these config variables that will have no effect."""
    ignored = [name for name in names if name in PIPELINE_SWITCHES]
    return flag_warnings(names) + [
        f"{name} is ignored: `baseline` and `candidate` choose the compiler." for name in ignored
    ]

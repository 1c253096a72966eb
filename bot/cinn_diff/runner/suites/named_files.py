"""Makes a config of the files that were named on the command line."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from ...core.compare.runs import Failure
from ...core.pipelines import CINN, PRIM, Pipeline
from ...formats.config import Config
from ...formats.config_file import config_from_keys
from ...wire.requests import CheckPipeline
from ..planning.file_kinds import source_of
from ..processes.worker_client import Deadlines
from ..processes.worker_pool import open_pool
from .single_model import find_python

WITHOUT_CINN = (
    f"The candidate is {PRIM.name}, since this Paddle cannot run CINN here. --candidate chooses another."
)


def config_of_files(
    files: Sequence[Path], candidate: str | None, mode: str | None, python: str | None
) -> tuple[Config, list[str]]:
    """Return the config, and a note if the candidate is not CINN although none was chosen."""
    paths = list(dict.fromkeys(map(os.path.normpath, files)))
    stems = [Path(path).stem for path in paths]
    models = [
        {"name": stem if stems.count(stem) == 1 else path, source_of(Path(path)).key: path}
        for stem, path in zip(stems, paths, strict=True)
    ]
    chosen = candidate or (CINN.name if _has_cinn(find_python(python, "--python")) else PRIM.name)
    keys = {"models": models, "candidate": chosen, **({"mode": mode} if mode else {})}
    return config_from_keys(keys, "cinn-diff run"), [] if candidate or chosen == CINN.name else [WITHOUT_CINN]


def _has_cinn(python: str) -> bool:
    """Return False only if this Paddle cannot run CINN.

    Other problems return True, and the rows report them.
    """
    pipeline = Pipeline(CINN.name)
    with open_pool(python) as pool:
        answer = pool.ask("candidate", pipeline, "auto", CheckPipeline(pipeline), Deadlines())
    return not (isinstance(answer, Failure) and answer.kind == "unavailable")

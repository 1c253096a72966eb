"""Env: runs a script once for each side, under the names that PaDiff's cinn_diff used."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.errors import CannotJudge
from ..core.obsolete_flags import flag_warnings
from ..runner.processes.locked_pool import open_locked_pool
from ..runner.stages.script_capture import capture_script
from ..runner.suites.single_model import find_python, single_task
from .env_folders import CAPTURE, Manifest, free_folder, start_afresh


class Env:
    """Captures an unmodified script's to_static programs, for `auto_diff` to replay and compare.

    `cinn_env` adds to and overrides `base_env`. The first `steps` steps get every check. A script that
    trains is followed for `loss_curve` steps, and 0 switches that off.
    """

    def __init__(
        self,
        script: str | os.PathLike[str],
        base_env: Mapping[str, object] | None = None,
        cinn_env: Mapping[str, object] | None = None,
        *,
        baseline: str = "prim",
        candidate: str = "cinn",
        passes: Sequence[str] = (),
        steps: int = 2,
        loss_curve: int = 20,
        timeout: float = 600,
        python: str | None = None,
    ) -> None:
        self.python = find_python(python)
        pipelines = {"baseline": baseline, "candidate": candidate, "passes": list(passes)}
        self._keys: dict[str, Any] = {**pipelines, "steps": steps, "timeout": timeout}
        self._keys["loss_curve"] = {"steps": loss_curve}
        self.set_script(script)
        self.set_base_env(base_env)
        self.set_cinn_env(cinn_env)
        folder = Path(self.script).parent
        self.base_path = str(free_folder(folder, "base"))
        self.cinn_path = str(free_folder(folder, "cinn"))

    def set_script(self, name: str | os.PathLike[str]) -> None:
        self.script = os.path.abspath(name)

    def set_base_env(self, env: Mapping[str, object] | None) -> None:
        self.base_env = _checked(env)

    def set_cinn_env(self, env: Mapping[str, object] | None) -> None:
        self.cinn_env = _checked(env)

    def run_base_model(self) -> None:
        self._run(Path(self.base_path), {})

    def run_cinn_model(self) -> None:
        self._run(Path(self.cinn_path), self.cinn_env)

    def _run(self, folder: Path, overlay: Mapping[str, str]) -> None:
        """Run the script with the `overlay` variables, and store its capture and log in `folder`."""
        script = Path(self.script)
        keys = {**self._keys, "name": "script", "script": self.script, "env": {**self.base_env, **overlay}}
        manifest = Manifest(keys, self.python)
        start_afresh(folder, manifest)
        task = single_task("Env", keys, script.parent)
        with open_locked_pool(self.python) as pool:
            failure = capture_script(task, pool, folder.absolute() / CAPTURE, [])
        (folder / "script.log").write_bytes(pool.log.contents())
        if failure:
            raise CannotJudge(f"{failure.message}\n{failure.log}".strip())
        replace(manifest, finished=True).write(folder)


def _checked(env: Mapping[str, object] | None) -> dict[str, str]:
    for warning in flag_warnings(env or {}):
        warnings.warn(warning, stacklevel=4)
    return {name: str(value) for name, value in (env or {}).items()}

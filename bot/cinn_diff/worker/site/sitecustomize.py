"""Watches a script's reads, hooks Paddle on import, and runs the user's own sitecustomize."""

import importlib
import importlib.util
import os
import runpy
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

HERE = os.path.dirname(os.path.abspath(__file__))
load = runpy.run_path(os.path.join(os.path.dirname(HERE), "boot.py"))["load"]
watch = load("worker.read_watch").watch_reads()


class AfterPaddle:
    def __init__(self) -> None:
        self.searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        """Return a spec for `paddle` that installs the hooks after the import, or else None."""
        if name != "paddle" or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                load("worker.capture.script_hook").install()
                if watch:
                    watch.hide_from_sot()

            spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


def run_users_own() -> None:
    """Import the user's own sitecustomize, which this file would otherwise hide."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as problem:
        if problem.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


sys.meta_path.insert(0, AfterPaddle())
run_users_own()

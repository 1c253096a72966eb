"""Starts a worker in any interpreter: `python boot.py REQUEST_FD ANSWER_FD DEVICE`.

It imports this package by its path. Putting the package's parent on sys.path instead would let the
packages installed beside it, Paddle among them, shadow the ones under test.
"""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

PACKAGE = Path(__file__).resolve().parent.parent


def load(module: str) -> ModuleType:
    """Import a module of this package, such as `worker.serve`, without changing sys.path."""
    if PACKAGE.name not in sys.modules:
        spec = importlib.util.spec_from_file_location(PACKAGE.name, PACKAGE / "__init__.py")
        assert spec and spec.loader
        sys.modules[PACKAGE.name] = package = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
    return importlib.import_module(f"{PACKAGE.name}.{module}")


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != PACKAGE / "worker"]
    load("worker.serve").serve(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])

"""Sets up .venv and runs one job in it. It needs only Python 3.10 or newer.

python3 dev.py demo            run `cinn-diff demo`, which shows a red and a green row
python3 dev.py test [ARG ...]  run the tests; the arguments go to pytest
python3 dev.py lint            ruff, mypy and the import rules
python3 dev.py paddle VERSION  install another Paddle release, with nothing else, for the tests that use one
"""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PADDLE = "paddlepaddle==3.3.1"


def install(folder: Path, *requirements: str) -> None:
    """Does nothing when the same things are already installed there."""
    described = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "requirements-dev.txt"))
    digest = hashlib.sha256(described + repr((requirements, ROOT, sys.version)).encode()).hexdigest()
    stamp = folder / f"installed-{digest[:16]}"
    if stamp.exists():
        return
    print(f"Installing into {folder.relative_to(ROOT)}", flush=True)
    if not (folder / "bin" / "pip").exists():
        venv.create(folder, with_pip=True, symlinks=True)
    subprocess.run(
        [folder / "bin" / "python", "-m", "pip", "install", "--quiet", *requirements], cwd=ROOT, check=True
    )
    stamp.touch()


def run(*command: str, **variables: str) -> int:
    path = f"{VENV / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    return subprocess.run(
        [VENV / "bin" / command[0], *command[1:]], cwd=ROOT, env={**os.environ, "PATH": path, **variables}
    ).returncode


def demo() -> int:
    install(VENV, "--editable", ".[cpu]", PADDLE)
    return run("cinn-diff", "demo")


def install_tools() -> None:
    install(VENV, "--editable", ".[cpu]", PADDLE, "--requirement", "requirements-dev.txt")


def main(job: str = "", *arguments: str) -> int:
    if job == "demo":
        return demo()
    if job == "test":
        install_tools()
        # The tests start hundreds of processes, none of which should compile the sources or spin on a core.
        quick = {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}
        return run("pytest", "--numprocesses", "2", "--dist", "loadfile", *arguments, **quick)
    if job == "lint":
        install_tools()
        checks = [("ruff", "check"), ("ruff", "format", "--check"), ("mypy",), ("lint-imports",)]
        return max(run(*check) for check in checks)
    if job == "paddle" and len(arguments) == 1:
        install(
            ROOT / ".cache" / f"paddle-{arguments[0]}", f"paddlepaddle=={arguments[0]}", "setuptools==80.9.0"
        )
        return 0
    print(__doc__, file=sys.stderr)
    return 2


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("cinn-diff needs Python 3.10 or newer.")
    sys.exit(main(*sys.argv[1:]))

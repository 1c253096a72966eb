"""Builds a Paddle wheel, and installs Paddle into an environment of its own."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from ...core.errors import CannotJudge
from ...core.masking import Secrets
from .planning import Install

INSTALL_SECONDS = 3600
# `uv cache clean` waits for every other uv process on the machine, so it gets a short limit.
CLEAN_SECONDS = 60
LOG_TAIL = 1500
WHEEL_NAME = re.compile(r"(?:^|/)(?P<name>\w[\w.]*)-[^/]*?(-cp3(?P<minor>\d+)-cp3[^/]*)?\.whl(\?|$)")


def build_wheel(command: str, folder: Path) -> Path:
    """Empty `folder`, run the `paddle.build` command, and return the wheel that it leaves there."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    # The command is the config's own text. Nothing from the event is put into it.
    shell = ["bash", "-e", "-o", "pipefail", "-c", command]
    status = subprocess.run(
        shell, env=_without_tokens(WHEEL_DIR=str(folder.resolve())), check=False
    ).returncode
    if status:
        raise CannotJudge(f"paddle.build exited with status {status}. The log of the build job says why.")
    return only_wheel(folder, "paddle.build must leave exactly one .whl file in $WHEEL_DIR")


def only_wheel(folder: Path, rule: str) -> Path:
    """Return the only wheel under a folder. With none or several, raise CannotJudge and quote `rule`."""
    wheels = list(folder.rglob("*.whl"))
    if len(wheels) != 1:
        raise CannotJudge(f"{rule}, and there are {len(wheels)}.")
    return wheels[0].resolve()


def fresh_paddle(package: str, settings: Install, folder: Path) -> str:
    """Install Paddle into a new environment in `folder`, and return the environment's interpreter.

    `package` is a wheel's URL, a wheel's path or a requirement.
    """
    python = str(folder / "bin" / "python")
    _uv(folder.parent, "venv", "--python", settings.python or _python_for(package), str(folder))
    index = ["--index", settings.index, "--index-strategy", "unsafe-best-match"] if settings.index else []
    # Paddle imports setuptools without declaring it.
    install = ["pip", "install", "--python", python, *index, "setuptools", *settings.requirements]
    wheel = WHEEL_NAME.search(package)
    if wheel is None:
        _uv(folder.parent, *install, "--", package)
        return python
    # Every PR's wheel has the same name and version, and is gigabytes unpacked. Only its dependencies are
    # worth caching.
    _uv(folder.parent, *install, "--refresh-package", wheel["name"], "--", package)
    with suppress(CannotJudge):
        _uv(folder.parent, "cache", "clean", wheel["name"], seconds=CLEAN_SECONDS)
    return python


def runner_python(settings: Install) -> str:
    """Return the interpreter that holds the runner's own Paddle."""
    name = settings.python or "python3"
    if found := shutil.which(name):
        return found
    raise CannotJudge(f"The runner has no {name}. Set paddle.python to the interpreter that holds Paddle.")


def _python_for(package: str) -> str:
    """Return the Python version that a wheel's name asks for, or else the path of this interpreter."""
    wheel = WHEEL_NAME.search(package)
    return f"3.{wheel['minor']}" if wheel and wheel["minor"] else sys.executable


def _uv(folder: Path, *arguments: str, seconds: int = INSTALL_SECONDS) -> None:
    """Run uv in `folder`. If it fails or takes too long, raise CannotJudge with any secrets masked."""
    uv = shutil.which("uv") or shutil.which("uv", path=Path(sys.executable).parent)
    if uv is None:
        raise CannotJudge("Installing Paddle needs uv on the PATH. The cinn-diff action puts it there.")
    try:
        # Run outside the checkout, whose uv.toml or pyproject.toml could name another index.
        done = subprocess.run(
            [uv, *arguments],
            cwd=folder,
            env=_without_tokens(),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired as problem:
        raise CannotJudge(
            f"Installing Paddle took more than {seconds} seconds. Check the runner's network, then run again."
        ) from problem
    if done.returncode:
        # The installer's errors quote the URLs of the index and the proxy, with any password in them.
        log = Secrets(os.environ).mask(done.stderr.strip())
        raise CannotJudge(f"Paddle could not be installed:\n{log[-LOG_TAIL:]}")


def _without_tokens(**extra: str) -> dict[str, str]:
    """Return this process's environment without the `*_TOKEN` variables, and with `extra` added."""
    return {name: value for name, value in os.environ.items() if not name.endswith("_TOKEN")} | extra

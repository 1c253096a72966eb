"""What .ci/github-tools and requirements-dev.txt install."""

import os
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".cache" / "github-tools"


def unavailable(reason):
    if os.environ.get("CINN_DIFF_REQUIRE_TOOLS"):
        pytest.fail(reason)
    pytest.skip(reason)


def tool(name):
    """Return a program or a file that .ci/github-tools installs."""
    for path in (TOOLS / name, TOOLS / "conda" / "bin" / name):
        if path.exists():
            return path
    return unavailable(f"{name} is not installed: run .ci/github-tools")


def python_tool(name):
    found = shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)
    return Path(found) if found else unavailable(f"{name} is not installed: see requirements-dev.txt")


def offline_uv(folder):
    """Return variables under which uv installs only from the downloaded wheels.

    `folder` is the test's own.
    """
    config = folder / "uv.toml"
    (folder / "wheels").mkdir(exist_ok=True)
    links = [str(tool("wheels")), str(folder / "wheels")]
    config.write_text(f"no-index = true\npython-downloads = 'never'\nfind-links = {links}\n")
    return {"UV_CONFIG_FILE": str(config), "UV_CACHE_DIR": str(folder.parent / "uv-cache")}


def source_copy(folder):
    """Copy into `folder` what a clone of this repository gives the composite action."""
    for name in ("bot", "templates", ".github"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("action.yml", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder

import importlib.metadata
import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """What a base compiled is kept apart from the user's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CINN_DIFF_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def paddle_python():
    """Gives the interpreter of an environment that holds the named Paddle release."""

    def find(version):
        if version == importlib.metadata.version("paddlepaddle"):
            return sys.executable
        python = ROOT / ".cache" / f"paddle-{version}" / "bin" / "python"
        if python.exists():
            return str(python)
        reason = f"Paddle {version} is not installed: run python3 dev.py paddle {version}"
        if os.environ.get("CINN_DIFF_REQUIRE_TOOLS"):
            pytest.fail(reason)
        pytest.skip(reason)

    return find

"""A wheel to stand for a pull request's build of Paddle, which would take hours to make.

Installing it links the tests' own Paddle into the environment, so what then runs is real. It also gives that
Paddle a commit of our choosing, which shows whose wheel ran.
"""

import importlib.util
import io
import zipfile
from pathlib import Path

NAME = "paddle_under_test-0.0.0-py3-none-any.whl"

# Imported at start-up through the .pth file, in every process of the environment.
STAMP = """\
import sys

class Stamp:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if "paddle.version" in sys.modules and hasattr(sys.modules["paddle.version"], "commit"):
            sys.modules["paddle.version"].commit = {commit!r}

sys.meta_path.insert(0, Stamp)
"""


def wheel(commit, name="paddle_under_test", version="0.0.0"):
    packages = Path(importlib.util.find_spec("paddle").origin).parents[1]
    info = f"{name}-{version}.dist-info"
    files = {
        "paddle_under_test.pth": f"{packages}\nimport paddle_under_test\n",
        "paddle_under_test.py": STAMP.format(commit=commit),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for path, text in files.items():
            zipped.writestr(path, text)
    return archive.getvalue()

"""Real models for the tests that run Paddle."""

from tests.github.tools import ROOT

HEALTHY = """\
import paddle


def build():
    return paddle.nn.Sequential(paddle.nn.Linear(4, 4), paddle.nn.GELU()), [paddle.randn([2, 4])]
"""


def miscompiled(name="prim_inf_norm"):
    return (ROOT / "tests" / "miscompiles" / f"{name}.py").read_text()


def write_files(folder, files):
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder

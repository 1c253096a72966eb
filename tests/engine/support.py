"""Drives the engine on real Paddle, in workers that the tests share."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import yaml

from cinn_diff.runner.stages.job import Job
from cinn_diff.runner.stages.run_task import Depth, run_model, run_task

TESTS = Path(__file__).parent.parent
MISCOMPILES = TESTS / "miscompiles"
TRUTH = json.loads((MISCOMPILES / "truth.json").read_text())
STAND_INS = str(TESTS / "standins")
PREAMBLE = "import numpy as np\nimport paddle\nimport paddle.nn.functional as F\nfrom paddle import nn\n"


def classified_rows(job, task, budget):
    """Without reproducers, which some tests ask for and which would take most of the time."""
    own = Job(replace(job.plan, budget=budget), job.pool, job.base_pool, job.device_lock)
    return run_model(task, own, Depth.CLASSIFY).rows


@contextmanager
def classified(job, task):
    """Gives the first row with its replays, for a test that probes further."""
    with run_task(task, job, Depth.CLASSIFY) as runs:
        yield runs[0]


def write_model(
    folder, forward, init="pass", inputs="[np.random.randn(4, 8).astype('float32')]", name="model"
):
    """`forward` is the body of forward(self, x); self.fc is a Linear(8, 8)."""

    def body(text):
        return textwrap.indent(textwrap.dedent(text).strip("\n"), " " * 8)

    path = folder / f"{name}.py"
    path.write_text(
        f"{PREAMBLE}\nclass Net(nn.Layer):\n    def __init__(self):\n        super().__init__()\n"
        f"        self.fc = nn.Linear(8, 8)\n{body(init)}\n\n    def forward(self, x):\n{body(forward)}\n\n"
        f"def build():\n    return Net(), {inputs}\n"
    )
    return str(path)


def source_text(fault, folder):
    """The line of code that a fault points at."""
    file, _, line = fault.source.rpartition(":")
    return (folder / file).read_text().splitlines()[int(line) - 1].strip()


def miscompile(name):
    truth = TRUTH[name]
    keys = {key: truth[key] for key in ("candidate", "mode", "passes") if key in truth}
    return {"file": str(MISCOMPILES / f"{name}.py"), **keys}


def write_config(folder, models, **top):
    path = folder / "cinn-diff.yml"
    document = {"version": 1, "candidate": "prim", "speed": False, **top, "models": models}
    path.write_text(yaml.safe_dump(document, allow_unicode=True))
    return path


def command(*arguments):
    return [sys.executable, "-m", "cinn_diff", *map(str, arguments)]


def cinn_diff(*arguments, cwd, env=None):
    return subprocess.run(
        command(*arguments),
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=900,
    )


def rows_in(out):
    return {row["name"]: row for row in json.loads((out / "results.json").read_text())["models"]}


def write_training_script(
    folder, result="F.softmax(h)", full_graph=True, batches="itertools.repeat(4)", before=""
):
    """An ordinary script that trains for ever."""
    path = folder / "train.py"
    path.write_text(
        f"""import itertools, os
{PREAMBLE}
class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc, self.norm, self.drop = nn.Linear(8, 8, bias_attr=False), nn.BatchNorm1D(8), nn.Dropout(0.1)

    def forward(self, x):
        h = self.drop(F.gelu(self.norm(self.fc(x))))
        return {result}

@paddle.jit.to_static(full_graph={full_graph})
def loss_of(scores, labels):
    return F.cross_entropy(scores, labels)

net = paddle.jit.to_static(Net(), full_graph={full_graph})
{before}
optimizer = paddle.optimizer.Adam(parameters=net.parameters())
for batch in {batches}:
    loss = loss_of(net(paddle.randn([batch, 8])), paddle.randint(0, 8, [batch]))
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
"""
    )
    return str(path)

"""Values that are read from the middle of a graph are what their op gave, whatever overwrites them later."""

import numpy as np
import pytest

from tests.engine.support import classified, write_model

pytestmark = pytest.mark.any_paddle
# Unordered, the copy of a loop's condition loses its race about once in 50 runs.
RUNS = 300
ZEROS = "[np.zeros((64, 8), 'float32')]"
LOOP = "h, i = x.cos(), paddle.zeros([], 'int64')\nwhile i < 1:\n    {}\n    i = i + 1\nreturn h.sin()"


@pytest.mark.parametrize(
    ("forward", "op"),
    [
        (LOOP.format("h = h.tanh()"), "less_than"),
        (LOOP.format("h[0] = 5.0"), "cos"),
        ("h = x.cos().reshape([-1])\nh[0] = 5.0\nreturn h.sin()", "cos"),
        ("h = x.cos()\nh[0] = 5.0\nreturn h.sin()", "cos"),
    ],
    ids=["a-loop's-condition", "a-loop's-variable", "through-a-view", "in-place"],
)
def test_a_value_is_read_before_it_is_overwritten(tmp_path, job, task, forward, op):
    with classified(job, task(file=write_model(tmp_path, forward, inputs=ZEROS))) as run:
        check = run.captured.replays[0]
        subgraph = check.extractor.tap(check.extractor.nodes)
        wrong = 0
        for _ in range(RUNS):
            tensors = check.runner.run_baseline(subgraph).tensors
            (name,) = (name for name in tensors if name.startswith(op))
            wrong += not np.all(tensors[name] == 1)
    assert wrong == 0

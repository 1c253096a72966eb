"""A model whose trace raises must not harm the next model of its worker."""

import pytest

from tests.engine.conftest import PYTHON
from tests.engine.support import cinn_diff, rows_in, write_config, write_model

pytestmark = [pytest.mark.any_paddle, pytest.mark.slow(ci=True)]

# Whether a left-over entry does harm depends on the allocator, so the next model looks for one itself.
NOTHING_LEFT = """
    import sys
    (module,) = (sys.modules[name] for name in list(sys.modules) if name.endswith(".parameter_recorder"))
    assert not module._global_parameter_recorder.params_dict
"""


def test_a_trace_that_raised_leaves_no_weights_for_the_next_model(tmp_path):
    # Paddle 3.2 keeps the weights of a failed trace by the address of its program, which is then reused.
    raising = write_model(
        tmp_path, "h = self.fc(x)\nassert paddle.in_dynamic_mode()\nreturn h", name="raising"
    )
    healthy = write_model(tmp_path, "return self.fc(x).sin()", NOTHING_LEFT, name="healthy")
    write_config(tmp_path, [{"name": "first", "file": raising}, {"name": "second", "file": healthy}])
    cinn_diff("run", "--jobs", 1, "--python", PYTHON, "--out", "out", cwd=tmp_path)
    rows = rows_in(tmp_path / "out")
    assert rows["first"]["status"] == "error"
    assert rows["second"]["status"] == "pass", rows["second"]["message"]

"""Each kind of source passes a healthy model and locates a real miscompile."""

import subprocess

import numpy as np
import pytest

from cinn_diff.formats.config_file import load_config
from cinn_diff.runner.planning.tasks import tasks_for
from tests.engine.conftest import PYTHON
from tests.engine.support import PREAMBLE, source_text, write_config, write_model

pytestmark = pytest.mark.any_paddle
CASES = [
    ("F.softmax(h)", None),
    ("h + paddle.linalg.norm(h - 3, float('inf'), axis=1, keepdim=True)", "pd_op.p_norm"),
]
both_cases = pytest.mark.parametrize(("result", "op"), CASES, ids=["healthy", "miscompiled"])


def assert_found(row, op):
    assert row.status == ("mismatch" if op else "pass"), (row.message, row.log_tail)
    assert [fault.op for fault in row.faults] == ([op] if op else [])


@pytest.mark.parametrize("name", ["lenet", "llama"])
def test_builtin(check, name):
    assert_found(check(builtin=name, mode="train"), None)


@pytest.mark.slow
def test_a_builtin_model_meets_a_real_fault(check):
    row = check(builtin="unet", candidate="onednn")
    # oneDNN's in-place pass lets the time embedding's sin overwrite what its cos still needs.
    fault = next(fault for fault in row.faults if fault.op == "pd_op.sin")
    assert (row.verdict, fault.source.startswith("cinn_diff/worker/models/")) == ("fail", True)


@both_cases
def test_layer_case(tmp_path, check, result, op):
    (tmp_path / "case.py").write_text(
        f"""{PREAMBLE}
class LayerCase(nn.Layer):
    def forward(self, var_0, var_1):
        h = var_0 * var_1
        return {result}

def create_inputspec():
    return (paddle.static.InputSpec([-1, 8]), paddle.static.InputSpec([8]))

def create_numpy_inputs():
    return (np.random.random([3, 8]).astype("float32"), np.random.random([8]).astype("float32"))
"""
    )
    assert_found(check(file="case.py", mode="train"), op)


@both_cases
def test_saved(tmp_path, check, result, op):
    write_model(tmp_path, f"h = self.fc(x)\nreturn {result}")
    export = "from model import *; paddle.jit.save(Net(), 'export/net', [paddle.static.InputSpec([-1, 8])])"
    subprocess.run([PYTHON, "-c", export], cwd=tmp_path, check=True)
    assert_found(check(saved="export/net"), op)

    np.savez(tmp_path / "inputs.npz", x=np.random.default_rng(0).standard_normal((5, 8), np.float32))
    row = check(saved="export/net", inputs="inputs.npz")
    assert_found(row, op)
    assert row.input_shapes == [[5, 8]]


def write_sample(folder, result):
    folder.mkdir(parents=True)
    (folder / "model.py").write_text(
        f"""{PREAMBLE}
class GraphModule(paddle.nn.Layer):
    def forward(self, parameter_0, data_0, data_1):
        h = paddle._C_ops.matmul(data_0, parameter_0, False, False)
        h = paddle._C_ops.gather(h, data_1, 0)
        return {result}
"""
    )
    meta = "class Program_{0}:\n    name = '{0}'\n    shape = {1}\n    dtype = '{2}'\n    {3}\n"
    (folder / "weight_meta.py").write_text(meta.format("parameter_0", [8, 8], "float32", "data = None"))
    statistics = "min_val, max_val, mean, std, data = -2.0, 2.0, 0.0, 1.0, None"
    (folder / "input_meta.py").write_text(
        meta.format("data_0", [4, 8], "float32", statistics)
        + meta.format("data_1", [2], "int64", "data = [3, 1]")
    )


@both_cases
def test_graphnet(tmp_path, check, result, op):
    write_sample(tmp_path / "sample", result)
    assert_found(check(graphnet="sample"), op)


def test_a_graphnet_tensor_whose_statistics_are_not_finite_gets_numbers(tmp_path, check):
    write_sample(tmp_path / "sample", "paddle.nn.functional.softmax(h)")
    meta = tmp_path / "sample/input_meta.py"
    masked = "float('-inf'), 6.3, float('-inf'), float('nan')"
    meta.write_text(meta.read_text().replace("-2.0, 2.0, 0.0, 1.0", masked))
    row = check(graphnet="sample")
    assert row.status == "pass", row.message


def test_a_graphnet_glob_gives_a_row_for_each_sample(tmp_path):
    for name in ("a", "deep/b"):
        write_sample(tmp_path / "zoo" / name, "h")
    (model,) = load_config(write_config(tmp_path, [{"name": "zoo", "graphnet": "zoo/**"}])).models
    assert [task.rows for task in tasks_for(model, tmp_path)] == [("zoo[a]",), ("zoo[deep/b]",)]


@both_cases
def test_a_model_with_graph_breaks_is_captured_through_sot(tmp_path, check, result, op):
    model = write_model(
        tmp_path, f"h = self.fc(x)\nscale = float(h.numpy().std() > 0)\nh = h * scale\nreturn {result}"
    )
    row = check(file=model, full_graph=False, mode="train")
    assert_found(row, op)
    assert [source_text(fault, tmp_path) for fault in row.faults] == [f"return {result}"] * bool(op)


def test_inputs_may_be_keywords_nested_or_plain_values(tmp_path, check):
    (tmp_path / "helper.py").write_text("WIDTH = 3")
    (tmp_path / "model.py").write_text(
        f"""{PREAMBLE}
from helper import WIDTH

class Net(nn.Layer):
    def forward(self, pair, scale, mask=None):
        return {{"sum": F.gelu(pair[0] + pair[1]) * scale, "count": mask.sum()}}

def build(rows):
    pair = [paddle.randn([rows, WIDTH]), np.ones(WIDTH, "float32")]
    return Net(), {{"pair": pair, "scale": 2, "mask": np.arange(4)}}
"""
    )
    row = check(file="model.py", options={"rows": 5}, mode="train")
    assert (row.status, row.tensors) == ("pass", 4), row.message


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"file": "nowhere.py"}, "does not exist"),
        ({"file": "empty.py"}, "must define build()"),
        ({"script": "nowhere.sh"}, "does not exist"),
        ({"saved": "nowhere"}, "paddle.jit.save"),
        ({"graphnet": "nowhere/*"}, "not a GraphNet sample"),
    ],
)
def test_a_source_that_is_not_there_names_the_fix(tmp_path, check, keys, words):
    (tmp_path / "empty.py").touch()
    row = check(**keys)
    assert (row.status, words in row.message) == ("error", True), row.message


DECODER = """
import paddle

def step(token, cache):
    keys = paddle.concat([cache["keys"], token], 1)
    values = paddle.concat([cache["values"], token], 1)
    return paddle.nn.functional.softmax(token @ keys.transpose([0, 2, 1])) @ values

def build():
    cache = {"values": paddle.randn([2, 0, 8]), "keys": paddle.randn([2, 0, 8])}
    return step, [paddle.randn([2, 1, 8]), cache]
"""


@pytest.mark.slow(ci=True)
def test_a_decoder_is_checked_at_several_lengths_of_its_named_cache(tmp_path, check_rows):
    (tmp_path / "decoder.py").write_text(DECODER)
    rows = check_rows(file="decoder.py", shapes=[{"cache": [2, 0, 8]}, {"cache": [2, 5, 8]}])
    assert [(row.name, row.status, row.input_shapes) for row in rows] == [
        ("model[cache=2x0x8]", "pass", [[2, 1, 8], [2, 0, 8], [2, 0, 8]]),
        ("model[cache=2x5x8]", "pass", [[2, 1, 8], [2, 5, 8], [2, 5, 8]]),
    ]
    (row,) = check_rows(file="decoder.py", shapes=[{"cache": [2, 3, 8], "cache.keys": [2, 3]}])
    assert "[2, 3] for cache.keys" in row.message
    (row,) = check_rows(file="decoder.py", shapes=[{"past": [2, 3, 8]}])
    assert "names past, but the model's inputs are token, cache." in row.message

"""Unmodified scripts, run as real processes."""

import shutil
from dataclasses import replace

import pytest

from cinn_diff.runner.stages.run_task import run_model
from tests.engine.support import PREAMBLE, TESTS, source_text, write_training_script

pytestmark = pytest.mark.any_paddle
WRONG = "h + paddle.linalg.norm(h - 3, float('inf'), axis=1, keepdim=True)"


@pytest.mark.slow
def test_an_endless_training_script_is_captured_through_its_wrapper_and_stopped(tmp_path, diagnose):
    write_training_script(tmp_path)
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("import builtins; builtins.OWN = 'ran'")
    (tmp_path / "run it.sh").write_text(
        'set -e\npython -c "print(OWN)" > "$1"\npython train.py\necho reached > after.txt\n'
    )
    row = diagnose(
        script="run it.sh", args=["own.txt"], env={"PYTHONPATH": str(tmp_path / "own")}, steps=3, speed=True
    )
    # Three steps of two graphs: 1 output, 3 gradients and 2 statistics, then the loss and its gradient.
    # The last tensor is the output of the evaluation call, which is made when the script is stopped.
    assert (row.status, row.mode, row.tensors) == ("pass", "train", 3 * (6 + 2) + 1), (
        row.message,
        row.log_tail,
    )
    assert (row.speed.compilations, row.speed.recompilations) == (3, 0)
    assert (tmp_path / "own.txt").read_text() == "ran\n"
    assert not (tmp_path / "after.txt").exists()


@pytest.mark.parametrize(
    "full_graph",
    [
        pytest.param(True, id="full graph", marks=pytest.mark.slow),
        pytest.param(False, id="SOT", marks=pytest.mark.slow(ci=True)),
    ],
)
def test_a_real_miscompile_is_traced_to_the_scripts_line(tmp_path, check, full_graph):
    row = check(script=write_training_script(tmp_path, WRONG, full_graph))
    assert (row.status, [fault.op for fault in row.faults]) == ("mismatch", ["pd_op.p_norm"]), row.message
    assert WRONG in source_text(row.first_failing_op, tmp_path)


@pytest.mark.slow
def test_each_rank_of_a_launch_is_captured_apart(tmp_path, check):
    result = f"{WRONG} if os.environ['PADDLE_TRAINER_ID'] == '1' else h"
    write_training_script(tmp_path, result, before="net.eval()")
    (tmp_path / "launch.sh").write_text(
        "python -m paddle.distributed.launch --nproc_per_node 2 --host 127.0.0.1 train.py\n"
    )
    # The launcher looks up the machine's own name, which must stay on loopback.
    (tmp_path / "sitecustomize.py").write_text("import socket; socket.gethostname = lambda: 'localhost'")
    row = check(script="launch.sh", steps=1, env={"POD_IP": "127.0.0.1", "PYTHONPATH": str(tmp_path)})
    assert (row.status, row.first_failing_op.op) == ("mismatch", "pd_op.p_norm"), (row.message, row.log_tail)
    # On each rank: the scores, the loss and its gradient.
    assert row.tensors == 2 * 3


@pytest.mark.slow
def test_a_script_that_compiles_again_for_the_same_shapes_fails_its_gate(tmp_path, diagnose):
    (tmp_path / "infer.py").write_text(
        f"""{PREAMBLE}
@paddle.jit.to_static(full_graph=True)
def scaled(x, factor):
    return F.gelu(x) * factor

for step in range(1, 10**9):
    scaled(paddle.randn([4]), step)
"""
    )
    row = diagnose(script="infer.py", steps=3, speed={"enabled": True, "no_recompiles": True})
    assert (row.status, row.verdict) == ("pass", "fail")
    assert (row.speed.compilations, row.speed.recompilations) == (3, 2)
    assert row.speed.failed_gates[0].startswith("no_recompiles")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("echo the last words\nexit 7", "exited with status 7"),
        ("echo the last words", "never ran a paddle.jit.to_static"),
        ("echo the last words\nsleep 1000", "timeout.capture"),
    ],
)
def test_a_script_that_gives_no_graph_is_an_error_with_its_log(tmp_path, check, text, words):
    (tmp_path / "run.sh").write_text(text)
    row = check(script="run.sh", timeout={"capture": 2})
    assert (row.status, row.log_tail) == ("error", "the last words")
    assert words in row.message


def test_a_script_that_fails_after_its_graph_is_an_error(tmp_path, check):
    row = check(script=write_training_script(tmp_path, batches="[4, 'four']"), steps=3)
    assert (row.status, "exited with status 1" in row.message) == ("error", True)


def test_an_old_capture_with_an_unrecorded_collective_is_reported_and_not_dropped(tmp_path, job, task):
    # The op is renamed in a real capture of a version that recorded none.
    capture = shutil.copytree(TESTS / "engine/version_1", tmp_path / "capture")
    graph = capture / "graph.json"
    graph.write_text(graph.read_text().replace("pd_op.tanh", "pd_op.all_reduce_"))
    (row,) = run_model(replace(task(script="train.py"), captured=capture), job).rows
    assert (row.status, "cannot be replayed alone: pd_op.all_reduce_" in row.message) == ("error", True)

"""Models on two ranks, over gloo on loopback."""

import os
import socket
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from cinn_diff.core.results import Environment
from cinn_diff.runner.processes.devices import claim_gpu
from cinn_diff.runner.processes.rank_group import Ranks, claim_ranks, open_ranks
from cinn_diff.runner.processes.worker_pool import open_pool
from tests.engine.support import classified, write_model, write_training_script

pytestmark = pytest.mark.slow

RANK = "paddle.distributed.get_rank()"
SUMMED = "h = F.gelu(self.fc(x))\npaddle.distributed.all_reduce(h)\n"
WRONG = "paddle.linalg.norm(h - 9, float('inf'), axis=1, keepdim=True)"
# It notes its process and the port, and rank 1 stops on its second step, while rank 0 waits for gradients.
STOPPING = """
    import os, signal, time
    def stop(gradient):
        self.steps += 1
        open(f"{{os.getpid()}}-{{os.environ['MASTER_PORT']}}.rank", "w").close()
        if self.steps == 2 and paddle.distributed.get_rank() == 1:
            {}
    self.steps = 0
    self.fc.weight.register_hook(stop)
"""


def test_each_rank_has_other_data_and_is_fed_what_its_collective_gave(tmp_path, job, task):
    model = write_model(tmp_path, f"{SUMMED}return F.softmax(h)")
    with classified(job, task(file=model, mode="train", world_size=2)) as run:
        assert [replay.call.rank for replay in run.captured.replays] == [0, 1], run.result.message
        assert run.result.status == "pass"
        inputs, sent, received = zip(
            *(
                (
                    replay.call.inputs(replay.graph)[0].read(),
                    replay.runner.run_baseline(replay.extractor.whole()).tensors["input 0 of all_reduce 1"],
                    replay.call.feeds[replay.graph.received[0]].read(),
                )
                for replay in run.captured.replays
            ),
            strict=True,
        )
    assert (inputs[0] != inputs[1]).any()
    assert received[0] == pytest.approx(sum(sent)) and (received[0] == received[1]).all()


def test_what_one_rank_sends_is_checked_and_its_test_needs_one_process(tmp_path, diagnose):
    forward = f"h = self.fc(x)\nif {RANK} == 1:\n    h = h * {WRONG}\n"
    forward += "paddle.distributed.all_reduce(h)\nreturn h.sin()"
    row = diagnose(file=write_model(tmp_path, forward), world_size=2)
    assert [(fault.op, fault.rank) for fault in row.faults] == [("pd_op.p_norm", 1)], row.message
    assert row.first_failing_op.test and row.first_failing_op.repro


def test_a_launched_script_is_compared_through_its_collective_on_every_rank(tmp_path, check):
    start = "paddle.distributed.init_parallel_env()\nnet = paddle.DataParallel(net)"
    write_training_script(tmp_path, f"(paddle.distributed.all_reduce(h), {WRONG} * h)[1]", before=start)
    (tmp_path / "launch.sh").write_text(
        "python -m paddle.distributed.launch --nproc_per_node 2 --host 127.0.0.1 train.py\n"
    )
    # The launcher looks up the machine's own name, which must stay on loopback.
    (tmp_path / "sitecustomize.py").write_text("import socket; socket.gethostname = lambda: 'localhost'")
    env = {"POD_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "PADDLE_DISTRI_BACKEND": "gloo"}
    row = check(script="launch.sh", steps=1, env=env | {"PYTHONPATH": str(tmp_path)})
    assert [(fault.op, fault.rank) for fault in row.faults] == [("pd_op.p_norm", 0)], (
        row.message,
        row.log_tail,
    )
    assert any("pd_op.all_reduce_ were recorded" in note for note in row.notes)


def test_the_timed_step_has_its_gradient_exchange_and_its_gates(tmp_path, job, diagnose):
    speed = {"enabled": True, "rounds": 10, "min_relative_speed": 50}
    row = diagnose(
        file=write_model(tmp_path, f"{SUMMED}return h.sin()"),
        mode="train",
        world_size=2,
        speed=speed,
        candidate_env={"GLOG_vmodule": "reducer=3"},
    )
    assert row.status == "pass", (row.message, row.log_tail)
    assert (row.speed.ranks, row.speed.compilations, len(row.speed.failed_gates)) == (2, 1, 1)
    # Paddle logs this for each exchange, and each rank makes at least one step a round.
    assert job.pool.log.contents().count(b"start fused_allreduce") >= 2 * 10
    assert row.speed.relative.low <= row.speed.relative.value <= row.speed.relative.high


@pytest.mark.parametrize(
    ("stop", "seconds", "words"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", 600, ("SIGKILL", "(rank 1)")),
        ("time.sleep(3600)", 10, ("timeout.capture",)),
    ],
    ids=["killed", "hung"],
)
def test_a_rank_that_stops_in_mid_step_ends_the_other(tmp_path, check, stop, seconds, words):
    model = write_model(tmp_path, "return self.fc(x)", STOPPING.format(stop))
    row = check(file=model, mode="train", world_size=2, timeout={"capture": seconds})
    assert (row.status, all(word in row.message for word in words)) == ("error", True), row.message
    left = [path.stem.split("-") for path in tmp_path.glob("*.rank")]
    assert len(left) == 2
    for process, port in left:
        assert not Path("/proc", process).exists()
        with socket.create_server(("127.0.0.1", int(port))):
            pass


def test_two_groups_at_once_have_ports_of_their_own(job, task):
    made = task(builtin="lenet")
    with (
        open_ranks(job.pool, made.setup, made.capturing, Ranks(2)) as one,
        open_ranks(job.pool, made.setup, made.capturing, Ranks(2)) as other,
    ):
        ranks = (*one._workers, *other._workers)
        assert (
            len({rank._env[key] for rank in ranks for key in ("PADDLE_MASTER", "PADDLE_CURRENT_ENDPOINT")})
            == 6
        )


def test_each_rank_gets_a_gpu_and_too_few_is_an_error(tmp_path, monkeypatch, task):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nprintf '0, GPU-a\\n1, GPU-b\\n'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("CINN_DIFF_LOCK_DIR", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    setup = task(builtin="lenet").setup
    with (
        claim_gpu(["GPU-b"], lambda: True),
        open_pool(sys.executable, {"CUDA_VISIBLE_DEVICES": "GPU-b"}) as pool,
    ):
        monkeypatch.setattr(pool, "ask", lambda *_: Environment(device="gpu"))
        with claim_ranks(pool, setup, 3) as refused:
            assert "needs 3 GPUs, and this runner has 2" in refused.message
        with claim_ranks(pool, setup, 2) as ranks:
            assert ranks == Ranks(2, ["GPU-b", "GPU-a"])
        with FileLock(tmp_path / "GPU-a.lock", timeout=0):
            pass

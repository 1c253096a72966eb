"""A script's to_static calls are compared with eager mode, and its later graphs are seen."""

import subprocess
import sys
import textwrap

import pytest

from tests.engine.support import PREAMBLE, cinn_diff, rows_in, write_config

# Under prim, the infinity norm of negative values is wrong.
MISCOMPILED = "h + paddle.linalg.norm(h - 3, float('inf'), axis=1, keepdim=True)"
TRAINING = """
class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(8, 8)

    def forward(self, x):
        h = F.gelu(self.fc(x))
        return h if self.training else {evaluated}

def score(h):
    return {scored}

net = paddle.jit.to_static(Net(), full_graph=True)
optimizer = paddle.optimizer.SGD(0.01, parameters=net.parameters())
for step in range({steps}):
    (net(paddle.randn([4, 8])) ** 2).mean().backward()
    optimizer.step()
    optimizer.clear_grad()
paddle.jit.to_static(score, full_graph=True)(paddle.randn([4, 8]))
"""
STATEFUL = """
import hashlib, itertools, random, sys
from paddle.distributed.fleet.utils import recompute

paddle.seed(1), np.random.seed(1), random.seed(1)
HISTORY, TICKETS = [], itertools.count()
TOTAL = 0

@paddle.jit.not_to_static
def log():
    global TOTAL
    TOTAL += 1
    HISTORY.append((next(TICKETS), random.random(), np.random.rand()))

class Net(nn.Layer):
    calls = 0

    def __init__(self):
        super().__init__()
        self.fc, self.norm, self.drop = nn.Linear(8, 8, bias_attr=False), nn.BatchNorm1D(8), nn.Dropout(0.3)
        self.block = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
        self.table = None

    def forward(self, x):
        log()
        type(self).calls += 1
        if self.table is None:
            drawn = np.random.rand(8)
            self.table = drawn.tolist()
        h = self.drop(F.gelu(self.norm(self.fc(x)))) * paddle.to_tensor(self.table, "float32")
        return h + recompute(self.block, h, preserve_rng_state=False)

model = Net()
net = paddle.jit.to_static(model, full_graph={full_graph})
head = paddle.jit.to_static(nn.Linear(8, 2), full_graph={full_graph})
weights = net.parameters() + head.parameters()
optimizer = paddle.optimizer.Adam(0.01, parameters=weights)
for step in range(6):
    (head(net(paddle.randn([4, 8]))) ** 2).mean().backward()
    # The gradients of two calls add up.
    if step % 2:
        optimizer.step()
        optimizer.clear_grad()
digest = hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in weights)).hexdigest()
state = [digest, HISTORY, TOTAL, Net.calls, next(TICKETS), float(paddle.rand([])), random.random()]
open(sys.argv[1], "w").write(repr(state))
"""
RANKS = """
import paddle.distributed as dist

dist.init_parallel_env()

@paddle.jit.to_static(full_graph=True)
def total(loss):
    summed = loss * 2
    dist.all_reduce(summed)
    return summed.sin()

layer = paddle.jit.to_static(nn.Sequential(nn.Linear(8, 8), nn.GELU()), full_graph=True)
net = paddle.DataParallel(layer)
optimizer = paddle.optimizer.SGD(0.01, parameters=net.parameters())
while True:
    loss = (net(paddle.randn([4, 8])) ** 2).mean()
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    total(loss.detach().reshape([1]))
"""
MISTRACED = {
    "forward": (
        """
        def f(x):
            h = paddle.tanh(x)
            h = h * (1.0 if paddle.in_dynamic_mode() else 1.5)
            return h.sin()

        paddle.jit.to_static(f, full_graph=True)(paddle.randn([4, 8]))
        """,
        "wrong result is script.py:8, at pd_op.scale",
    ),
    "gradient": (
        """
        def f(x):
            return x.sin() + (x.detach() if paddle.in_dynamic_mode() else x)

        x = paddle.randn([4, 8])
        x.stop_gradient = False
        paddle.jit.to_static(f, full_graph=True)(x).sum().backward()
        """,
        "gradient of input 0",
    ),
    "cache": (
        """
        def f(x, cache):
            cache.append(x.sin())
            return paddle.concat(cache).sum(0)

        paddle.jit.to_static(f, full_graph=True)(paddle.randn([4, 8]), [paddle.randn([4, 8])])
        """,
        "argument cache.1",
    ),
    "stale program": (
        """
        SCALE = 1.0

        @paddle.jit.to_static(full_graph=True)
        def f(x):
            return x.sin() * SCALE

        for step in range(20):
            SCALE = 1.0 if step < 10 else 2.0
            f(paddle.randn([4, 8]))
        """,
        "The script called f (script.py:",
    ),
}


def run_script(folder, text, **keys):
    (folder / "script.py").write_text(PREAMBLE + textwrap.dedent(text))
    write_config(folder, [{"name": "script", "script": "script.py", **keys}])
    cinn_diff("run", "--out", "out", cwd=folder)
    return rows_in(folder / "out")["script"]


@pytest.mark.slow(ci=True)
def test_a_function_that_comes_after_many_steps_is_checked(tmp_path):
    row = run_script(tmp_path, TRAINING.format(evaluated="h", scored=MISCOMPILED, steps=300))
    assert row["status"] == "mismatch", row["message"]
    assert row["first_failing_op"]["op"] == "pd_op.p_norm"


@pytest.mark.parametrize(("evaluated", "status"), [("h", "pass"), (MISCOMPILED, "mismatch")])
@pytest.mark.slow(ci=True)
def test_a_script_that_is_stopped_has_its_layer_evaluated(tmp_path, evaluated, status):
    script = TRAINING.format(evaluated=evaluated, scored="h.sin()", steps=10**9)
    row = run_script(tmp_path, script, timeout={"capture": 60})
    assert row["status"] == status, row["message"]
    assert any("was stopped 2 s after" in note for note in row["notes"])


@pytest.mark.slow
def test_a_script_that_only_waits_after_its_steps_is_stopped(tmp_path):
    script = TRAINING.format(evaluated="h", scored="h.sin()", steps=3) + "import time; time.sleep(1000)"
    row = run_script(tmp_path, script, timeout={"capture": 90}, loss_curve=3)
    assert row["status"] == "pass", row["message"]
    assert any("was stopped" in note for note in row["notes"])


@pytest.mark.slow
def test_a_script_that_pauses_before_the_end_of_its_loss_curve_is_no_pass(tmp_path):
    script = TRAINING.format(evaluated="h", scored="h.sin()", steps=3) + "import time; time.sleep(1000)"
    row = run_script(tmp_path, script, timeout={"capture": 40})
    assert (row["status"], "Set loss_curve to the number of steps" in row["message"]) == ("error", True)


@pytest.mark.slow
def test_a_slow_script_is_followed_for_all_its_steps(tmp_path):
    script = TRAINING.format(evaluated="h", scored="h.sin()", steps=20)
    pause = "import time\nbackward = paddle.Tensor.backward\n"
    pause += "paddle.Tensor.backward = lambda loss: (time.sleep(1.2), backward(loss))\n"
    row = run_script(tmp_path, pause + script, timeout={"capture": 20, "compile": 1})
    assert row["status"] == "pass", row["message"]
    assert len(row["loss_curve"]["candidate"]) == 20


@pytest.mark.parametrize("kind", MISTRACED)
@pytest.mark.slow(ci=True)
def test_a_call_that_differs_from_eager_mode_is_an_error(tmp_path, kind):
    script, words = MISTRACED[kind]
    row = run_script(tmp_path, script)
    assert row["status"] == "error"
    assert words in row["message"]


@pytest.mark.parametrize("full_graph", [True, False], ids=["full graph", "SOT"])
@pytest.mark.slow
def test_the_script_ends_in_the_state_that_it_has_on_its_own(tmp_path, monkeypatch, full_graph):
    row = run_script(tmp_path, STATEFUL.format(full_graph=full_graph), args=["checked.txt"])
    assert row["status"] == "pass", row["message"]
    assert row["checks"]["eager"] == "passed"
    monkeypatch.setenv("MIN_GRAPH_SIZE", "0")
    subprocess.run([sys.executable, "script.py", "alone.txt"], cwd=tmp_path, check=True)
    assert (tmp_path / "checked.txt").read_text() == (tmp_path / "alone.txt").read_text()


@pytest.mark.slow
def test_a_function_that_steps_its_optimizer_trains_as_on_its_own(tmp_path, monkeypatch):
    script = """
        import sys

        paddle.seed(1)
        net = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 2))
        optimizer = paddle.optimizer.Adam(0.01, parameters=net.parameters())

        @paddle.jit.to_static(full_graph=False)
        def step(x):
            loss = (net(x) ** 2).mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        open(sys.argv[1], "w").write(repr([float(step(paddle.randn([4, 8]))) for _ in range(5)]))
    """
    row = run_script(tmp_path, script, args=["checked.txt"])
    assert row["status"] == "pass", row["message"]
    monkeypatch.setenv("MIN_GRAPH_SIZE", "0")
    subprocess.run([sys.executable, "script.py", "alone.txt"], cwd=tmp_path, check=True)
    assert (tmp_path / "checked.txt").read_text() == (tmp_path / "alone.txt").read_text()


@pytest.mark.slow(ci=True)
def test_a_script_that_trains_only_outside_its_graphs_gets_the_reason(tmp_path):
    script = """
        from paddle.distributed.fleet.utils import recompute

        blocks = [nn.Sequential(nn.Linear(8, 8), nn.GELU()) for _ in range(2)]

        def f(h):
            for block in blocks:
                h = h + recompute(block, h, preserve_rng_state=False)
            return h

        x = paddle.randn([4, 8])
        x.stop_gradient = False
        paddle.jit.to_static(f, full_graph=False)(x).sum().backward()
    """
    row = run_script(tmp_path, script, mode="train")
    assert row["status"] == "error"
    assert "full_graph=True" in row["message"]


@pytest.mark.slow
def test_ranks_that_talk_to_each_other_are_compared_together_and_stopped(tmp_path):
    (tmp_path / "train.py").write_text(PREAMBLE + RANKS)
    (tmp_path / "launch.sh").write_text(
        "python -m paddle.distributed.launch --nproc_per_node 2 --host 127.0.0.1 train.py\n"
    )
    # The launcher looks up the machine's own name, which must stay on loopback.
    (tmp_path / "sitecustomize.py").write_text("import socket; socket.gethostname = lambda: 'localhost'")
    env = {"POD_IP": "127.0.0.1", "PYTHONPATH": str(tmp_path)}
    env |= {"PADDLE_DISTRI_BACKEND": "gloo", "GLOO_SOCKET_IFNAME": "lo"}
    write_config(
        tmp_path, [{"name": "ranks", "script": "launch.sh", "env": env, "timeout": {"capture": 120}}]
    )
    cinn_diff("run", "--out", "out", cwd=tmp_path)
    row = rows_in(tmp_path / "out")["ranks"]
    assert row["status"] == "pass", (row["message"], row["log_tail"])
    assert row["checks"]["eager"] == "passed"
    assert row["checks"]["later_graphs"] == "not_applicable"

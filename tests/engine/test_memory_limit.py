"""What allocates without end costs its own row, and not the machine."""

import os
import subprocess
import sys

import pytest

from cinn_diff.runner.processes.memory_watch import MemoryWatch
from tests.engine.support import cinn_diff, rows_in, write_config, write_model

# It stops by itself at 2 GB, so that a broken limit fails the test and spares the machine.
GREEDY = "import time; kept = [(b'x' * (1 << 25), time.sleep(0.01)) for _ in range(64)]; time.sleep(60)"
MEGABYTE = 1 << 20


@pytest.mark.slow(ci=True)
def test_a_model_or_a_scripts_child_is_stopped_at_the_limit_and_the_next_model_runs(tmp_path):
    (tmp_path / "train.sh").write_text(f'setsid python -c "{GREEDY}" &\nwait\n')
    models = [
        {"name": "model", "file": write_model(tmp_path, "return x.tanh()", GREEDY, name="greedy")},
        {"name": "script", "script": "train.sh"},
        {"name": "healthy", "file": write_model(tmp_path, "return F.gelu(x)")},
    ]
    write_config(tmp_path, models)
    done = cinn_diff("run", "--out", "out", cwd=tmp_path, env={"CINN_DIFF_MEMORY_GB": "0.8"})

    rows = rows_in(tmp_path / "out")
    assert done.returncode == 2
    assert [row["status"] for row in rows.values()] == ["error", "error", "pass"]
    for name in ("model", "script"):
        assert "ran out of memory" in rows[name]["message"]
        assert "raise CINN_DIFF_MEMORY_GB" in rows[name]["message"]


def test_a_limit_that_is_no_number_names_the_fix(tmp_path):
    write_config(tmp_path, [{"name": "lenet", "builtin": "lenet"}])
    done = cinn_diff("run", "--out", "out", cwd=tmp_path, env={"CINN_DIFF_MEMORY_GB": "lots"})
    assert done.returncode == 2
    assert "gigabytes" in done.stdout + done.stderr


@pytest.fixture
def holder():
    """Give the id of a process that holds 64 MB."""
    code = "kept = b'x' * (64 << 20); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        yield process.pid
        process.kill()


def machine(root, total, available, files=None):
    """Write the files of /proc and /sys for a machine with these megabytes."""
    texts = {
        "proc/meminfo": f"MemTotal: {total << 10} kB\nMemAvailable: {available << 10} kB\n",
        "proc/self/cgroup": "0::/runner/job\n",
        **(files or {}),
    }
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))
    return MemoryWatch(None, root)


@pytest.mark.parametrize(
    ("total", "available", "is_stopped"),
    [(200, 100, False), (200, 10, True), (100_000, 10, False)],
    ids=["there is room", "it fills the machine", "another fills the machine"],
)
def test_without_a_limit_only_what_fills_the_machine_is_stopped(
    tmp_path, holder, total, available, is_stopped
):
    assert bool(machine(tmp_path, total, available).excess([holder])) == is_stopped


def test_a_process_that_does_not_grow_is_spared(tmp_path, holder):
    watch = machine(tmp_path, 200, 100)
    assert watch.excess([holder]) is None
    machine(tmp_path, 200, 10)
    assert watch.excess([holder]) is None
    assert watch.excess([holder, os.getpid()])


@pytest.mark.parametrize(("cached", "is_stopped"), [(0, True), (100, False)])
@pytest.mark.parametrize(
    ("folder", "limit", "usage", "reclaimable"),
    [
        ("sys/fs/cgroup/runner", "memory.max", "memory.current", "inactive_file"),
        ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ],
)
def test_a_containers_limit_counts_as_the_machine(
    tmp_path, holder, folder, limit, usage, reclaimable, cached, is_stopped
):
    files = {
        "sys/fs/cgroup/runner/job/memory.max": "max",
        f"{folder}/{limit}": 200 * MEGABYTE,
        f"{folder}/{usage}": 195 * MEGABYTE,
        f"{folder}/memory.stat": f"{reclaimable} {cached * MEGABYTE}\n",
    }
    assert bool(machine(tmp_path, 100_000, 90_000, files).excess([holder])) == is_stopped

"""What the workflows do on the user's own runners: in containers, and when a job is cancelled."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from cinn_diff.runner.doctor import self_test
from cinn_diff.runner.processes.devices import DEFAULT_LOCK_FOLDER
from tests.github.models import write_files
from tests.github.test_init import SOURCE, init, jobs_of
from tests.github.world import config_text

LOCKS = f"{DEFAULT_LOCK_FOLDER}:{DEFAULT_LOCK_FOLDER}"
NEVER_ENDS = """\
import os, pathlib, time

def build():
    pathlib.Path(os.environ["STARTED"]).touch()
    time.sleep(600)
"""


def measuring_containers(folder, *options):
    assert init(folder, "--source", SOURCE, "--container", "paddle", *options).exit_code == 0
    return [jobs_of(folder)[job]["container"] for job in ("measure", "explore")]


@pytest.mark.parametrize(
    ("options", "volumes"),
    [
        ("", [LOCKS]),
        ("--gpus all -v /data:/tmp/data", [LOCKS]),
        (f"--gpus all -v {LOCKS}", None),
        (f"--mount type=bind,src=/locks,dst={DEFAULT_LOCK_FOLDER} --gpus all", None),
        ("-v /locks:/locks -e CINN_DIFF_LOCK_DIR=/locks", None),
    ],
)
def test_containers_share_the_hosts_gpu_locks(tmp_path, options, volumes):
    containers = measuring_containers(tmp_path, "--container-options", options)
    assert [container.get("volumes") for container in containers] == [volumes, volumes]


@pytest.mark.parametrize(
    ("options", "written"),
    [
        ("", "--gpus all --shm-size=32g"),
        ("--runtime nvidia", "--runtime nvidia --shm-size=32g"),
        ("--gpus all --shm-size 2g", "--gpus all --shm-size 2g"),
        ("--ipc=host", "--ipc=host"),
    ],
)
def test_containers_have_shared_memory_for_nccl(tmp_path, options, written):
    containers = measuring_containers(tmp_path, "--container-options", options)
    assert [container["options"] for container in containers] == [written, written]


@pytest.mark.parametrize(
    ("gpus", "size", "healthy"), [(2, 64 << 20, [False]), (2, 1 << 30, [True]), (1, 0, [])]
)
def test_doctor_reads_the_size_of_shared_memory_where_ranks_can_run(monkeypatch, gpus, size, healthy):
    monkeypatch.setattr(self_test, "visible_gpus", lambda: ["GPU-a", "GPU-b"][:gpus])
    monkeypatch.setattr(self_test.shutil, "disk_usage", lambda folder: SimpleNamespace(total=size))
    assert [seen.healthy for seen in self_test._shared_memory()] == healthy


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["cancelled", "killed"])
def test_a_stopped_step_leaves_no_files_on_the_runner(tmp_path, stop):
    """The runner signals the step's shell alone. It then runs the steps that have `if: always()`."""
    init(tmp_path, "--source", SOURCE)
    steps = [step["run"] for step in jobs_of(tmp_path)["measure"]["steps"] if "run" in step]
    config = config_text(speed=False, models=[{"name": "slow", "file": "slow.py"}])
    scripts = dict(zip(("measure.sh", "clean.sh"), steps, strict=True))
    write_files(tmp_path, {"cinn-diff.yml": config, "slow.py": NEVER_ENDS, **scripts})
    system_temp = tmp_path / "system"
    runner_temp = tmp_path / "runner"
    system_temp.mkdir()
    runner_temp.mkdir()
    plan = {"config": "cinn-diff.yml", "origin": {"head": "a" * 40}, "paddle": {"python": sys.executable}}
    variables = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "TMPDIR": str(system_temp),
        "RUNNER_TEMP": str(runner_temp),
        "FOLDER": "cinn-diff-1-1-shard-1",
        "SHARD": "1",
        "ATTEMPT": "1",
        "CINN_DIFF_PLAN": json.dumps(plan),
        "STARTED": str(tmp_path / "started"),
    }
    shell = subprocess.Popen(
        ["bash", "-e", "measure.sh"], cwd=tmp_path, env=variables, start_new_session=True
    )
    try:
        while not (tmp_path / "started").exists():
            assert shell.poll() is None
            time.sleep(0.1)
        assert list(runner_temp.glob("cinn-diff.*/*"))
        shell.send_signal(stop)
        assert shell.wait(60) == (2 if stop == signal.SIGINT else -signal.SIGKILL)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    subprocess.run(["bash", "-e", "clean.sh"], cwd=tmp_path, env=variables, check=True)
    assert [*system_temp.iterdir(), *runner_temp.iterdir()] == []

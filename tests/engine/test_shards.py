"""Shards, jobs and GPU locks."""

import json
import os
import subprocess

import pytest
from filelock import FileLock

from cinn_diff.formats.config_file import load_config
from cinn_diff.runner.planning.shards import shard_of
from tests.engine.support import (
    cinn_diff,
    command,
    miscompile,
    rows_in,
    write_config,
    write_model,
    write_training_script,
)


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    """Three shards of two models, run at once on one machine."""
    folder = tmp_path_factory.mktemp("shards")
    known = {"name": "known", **miscompile("prim_inf_norm"), "known_failure": {"op": "p_norm"}}
    write_config(folder, [known, {"name": "net", "builtin": "lenet", "batch_sizes": [2, 1]}])
    runs = [subprocess.Popen(command("run", "--shard", f"{k}/3", "--out", k), cwd=folder) for k in (1, 2, 3)]
    assert [run.wait() for run in runs] == [0, 0, 2]
    return folder


@pytest.mark.slow(ci=True)
def test_a_shard_without_a_model_is_no_pass(sharded, tmp_path):
    done = cinn_diff("run", "--shard", "3/3", "--out", tmp_path, cwd=sharded)
    assert (done.returncode, json.loads((tmp_path / "results.json").read_text())["verdict"]) == (2, "error")
    assert "at most 2 shard" in done.stderr


@pytest.mark.slow(ci=True)
def test_shards_are_partial_and_join_into_a_whole_run(sharded, tmp_path):
    assert all(json.loads((sharded / k / "results.json").read_text())["partial"] for k in "123")
    done = cinn_diff("merge", 3, 2, 1, "--out", tmp_path, cwd=sharded)
    assert (done.returncode, list(rows_in(tmp_path))) == (0, ["known", "net[batch=2]", "net[batch=1]"])
    assert not json.loads((tmp_path / "results.json").read_text())["partial"]
    assert (tmp_path / rows_in(tmp_path)["known"]["first_failing_op"]["repro"]).is_file()


@pytest.mark.parametrize(
    ("arguments", "statuses"),
    [
        ([2, "lost"], {"known": "mismatch", "net": "missing"}),
        (["--config", "cinn-diff.yml"], dict.fromkeys(["known", "net[batch=2]", "net[batch=1]"], "missing")),
    ],
)
@pytest.mark.slow(ci=True)
def test_a_lost_shard_makes_its_models_missing(sharded, tmp_path, arguments, statuses):
    done = cinn_diff("merge", *arguments, "--out", tmp_path, cwd=sharded)
    assert (done.returncode, {name: row["status"] for name, row in rows_in(tmp_path).items()}) == (
        2,
        statuses,
    )


@pytest.mark.slow(ci=True)
def test_shards_of_different_builds_or_given_twice_are_refused(sharded, tmp_path):
    other = json.loads((sharded / "1/results.json").read_text())
    other["environment"]["commit"] = "another"
    (tmp_path / "results.json").write_text(json.dumps(other))
    for folders, words in (
        ([tmp_path, 2], "different Paddle builds"),
        ([1, sharded / "1"], "each shard once"),
    ):
        done = cinn_diff("merge", *folders, "--out", tmp_path / "out", cwd=sharded)
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr


@pytest.mark.slow(ci=True)
def test_shards_are_balanced_by_cost_and_hold_each_model_once(tmp_path):
    costs = [90, 10, 20, 30, 40, 50, 60]
    models = load_config(
        write_config(tmp_path, [{"name": c, "builtin": "lenet", "cost": c} for c in costs])
    ).models
    shards = [shard_of(models, number, 3) for number in (1, 2, 3)]
    assert sorted(model.cost for shard in shards for model in shard) == sorted(costs)
    assert [sum(model.cost for model in shard) for shard in shards] == [110, 100, 90]


@pytest.mark.slow(ci=True)
def test_jobs_take_a_gpu_each_and_leave_alone_one_that_another_run_holds(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nprintf '0, GPU-a\\n1, GPU-b\\n2, GPU-c\\n'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    # Each model waits for the other, so they can finish only side by side.
    note = """
        import os, pathlib, time
        pathlib.Path(os.environ['CUDA_VISIBLE_DEVICES'] + '.used').touch()
        while len(list(pathlib.Path().glob('*.used'))) < 2:
            time.sleep(0.05)
    """
    path = write_model(tmp_path, "return F.gelu(x)", note)
    write_config(tmp_path, [{"name": name, "file": path} for name in "ab"], timeout=200)
    env = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "CINN_DIFF_LOCK_DIR": str(tmp_path),
        "CUDA_VISIBLE_DEVICES": "0,1,2",
    }
    with FileLock(tmp_path / "GPU-a.lock"):
        done = cinn_diff("run", cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stdout
    assert sorted(used.name for used in tmp_path.glob("*.used")) == ["GPU-b.used", "GPU-c.used"]


@pytest.mark.slow(ci=True)
def test_overrides_make_a_partial_run_and_cpu_jobs_are_timed(tmp_path):
    models = [{"name": name, **miscompile("prim_inf_norm")} for name in ("a", "b", "c")]
    write_config(tmp_path, models, speed={"rounds": 10}, tolerance={"float32": {"rtol": 0, "atol": 0}})
    done = cinn_diff(
        "run", "--out", "out", "--models", "a,c", "--rtol", 9, "--atol", 9, "--jobs", 2, cwd=tmp_path
    )
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert (done.returncode, results["partial"], results["selected"]) == (0, True, ["a", "c"])
    assert [row["speed"]["rounds"] for row in results["models"]] == [10, 10]


@pytest.mark.slow
def test_a_launch_gets_as_many_free_gpus_as_it_names_by_their_indices(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nprintf '0, GPU-a\\n1, GPU-b\\n2, GPU-c\\n'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    note = "open(f\"{os.environ['CUDA_VISIBLE_DEVICES']}-{os.environ['FLAGS_selected_gpus']}.used\", 'w')"
    write_training_script(tmp_path, before=note)
    launch = "python -m paddle.distributed.launch --gpus {} --host 127.0.0.1 train.py\n"
    (tmp_path / "two.sh").write_text(launch.format("0,1"))
    (tmp_path / "four.sh").write_text(launch.format("0,1,2,3"))
    # The launcher looks up the machine's own name, which must stay on loopback.
    (tmp_path / "sitecustomize.py").write_text("import socket; socket.gethostname = lambda: 'localhost'")
    models = [{"name": name, "script": f"{name}.sh", "steps": 1} for name in ("two", "four")]
    write_config(tmp_path, models, env={"POD_IP": "127.0.0.1", "PYTHONPATH": str(tmp_path)})
    env = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "CINN_DIFF_LOCK_DIR": str(tmp_path),
        "CUDA_VISIBLE_DEVICES": "0,1,2",
    }
    with FileLock(tmp_path / "GPU-a.lock"):
        cinn_diff("run", "--jobs", 1, "--out", "out", cwd=tmp_path, env=env)
    two, four = rows_in(tmp_path / "out").values()
    assert two["status"] == "pass", (two["message"], two["log_tail"])
    assert sorted(used.name for used in tmp_path.glob("*.used")) == ["1,2-0.used", "1,2-1.used"]
    assert "asks for 4 GPUs, and this runner has 3" in four["message"]

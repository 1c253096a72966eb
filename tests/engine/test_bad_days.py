"""Whatever happens to the machine, finished results are kept, nothing is left behind, and nothing passes."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from cinn_diff.formats.atomic_write import write_atomically
from cinn_diff.formats.results_file import read_results
from cinn_diff.runner.artifacts.output_folder import row_folder, write_reports
from tests.engine.support import STAND_INS, cinn_diff, command, rows_in, write_config, write_model
from tests.report.samples import failing, run

HEALTHY = "return F.gelu(self.fc(x))"


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def processes_using(folder):
    """Every process of a run inherits a TMPDIR inside the test's own folder."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if f"TMPDIR={folder}".encode() in Path("/proc", pid, "environ").read_bytes():
                found.append(int(pid))
        except OSError:
            continue
    return found


@pytest.fixture
def temporary(tmp_path):
    folder = tmp_path / "temporary"
    folder.mkdir()
    yield folder
    wait_for(lambda: not processes_using(folder))


def model(folder, name, init="pass", **keys):
    return {"name": name, "file": write_model(folder, HEALTHY, init, name=name), **keys}


@pytest.mark.slow(ci=True)
def test_each_model_that_goes_wrong_gets_its_row_and_the_others_still_run(tmp_path, temporary):
    daemon = "import subprocess; subprocess.Popen(['sleep', '1000'], start_new_session=True)"
    flood = "for _ in range(300):\n    print('x' * 1000000)\nraise ValueError('the end')"
    secrets = f"import json, os; json.dump(dict(os.environ), open({str(tmp_path / 'env.json')!r}, 'w'))"
    models = [
        model(tmp_path, "hangs", f"{daemon}\nimport time; time.sleep(1000)", timeout={"capture": 3}),
        model(tmp_path, "floods", flood),
        model(tmp_path, "forks", f"{daemon}\n{secrets}"),
        {**model(tmp_path, "escapes"), "name": "../../模型 1"},
    ]
    write_config(tmp_path, models)
    tokens = {
        "GITHUB_TOKEN": "s3cret",
        "ACTIONS_RUNTIME_TOKEN": "s3cret",
        "INPUT_KEY": "s3cret",
        "GH_PAT": "s3cret",
    }
    shell = {"TMPDIR": str(temporary), "FLAGS_prim_all": "1", "ODD_NAME": "ghs_s3cret" + "a" * 30, **tokens}
    done = cinn_diff("run", "--out", "deep/out", cwd=tmp_path, env=shell)

    out = tmp_path / "deep/out"
    rows = rows_in(out)
    assert (done.returncode, [row["status"] for row in rows.values()]) == (
        2,
        ["error", "error", "pass", "pass"],
    )
    assert "timeout.capture" in rows["hangs"]["message"]
    assert "the end" in rows["floods"]["message"]
    assert (out / "floods/worker.log").stat().st_size < 2_000_000
    seen = (tmp_path / "env.json").read_text()
    assert "s3cret" not in seen
    assert "FLAGS_prim_all" not in json.loads(seen)
    assert (row_folder(out, "../../模型 1") / "worker.log").resolve().is_relative_to(out)
    assert (processes_using(temporary), list(temporary.iterdir())) == ([], [])


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name
)
@pytest.mark.slow(ci=True)
def test_a_signal_keeps_finished_rows_and_makes_the_rest_missing(tmp_path, temporary, number):
    stuck = f"import time; open({str(tmp_path / 'stuck')!r}, 'w').close(); time.sleep(1000)"
    write_config(
        tmp_path, [model(tmp_path, "first"), model(tmp_path, "second", stuck), model(tmp_path, "third")]
    )
    env = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command("run", "--out", "out", "--jobs", 1), cwd=tmp_path, env=env) as running:
        try:
            wait_for((tmp_path / "stuck").exists)
            second = cinn_diff("run", "--out", "out", cwd=tmp_path)
        finally:
            running.send_signal(number)
    assert (second.returncode, "its own --out" in second.stderr) == (2, True)
    assert [row["status"] for row in rows_in(tmp_path / "out").values()] == ["pass", "missing", "missing"]
    assert json.loads((tmp_path / "out/results.json").read_text())["verdict"] == "error"
    if number != signal.SIGKILL:
        assert (running.returncode, processes_using(temporary), list(temporary.iterdir())) == (2, [], [])
        assert "second" in (tmp_path / "out/report.md").read_text()


@pytest.mark.slow(ci=True)
def test_out_of_memory_is_retried_once_and_is_never_the_authors_fault(tmp_path):
    spec = {
        "kind": "once",
        "op": "pd_op.gelu",
        "marker": str(tmp_path / "killed"),
        "signal": int(signal.SIGKILL),
    }
    killed_once = {"PYTHONPATH": STAND_INS, "PLANTED_FAULT": json.dumps(spec)}
    greedy = f"open({str(tmp_path / 'tries')!r}, 'a').write('x'); np.empty(2**60, 'uint8')"
    write_config(
        tmp_path, [model(tmp_path, "killed", candidate_env=killed_once), model(tmp_path, "greedy", greedy)]
    )
    done = cinn_diff("run", "--out", "out", cwd=tmp_path)
    killed, always = rows_in(tmp_path / "out").values()
    assert (killed["status"], "again alone" in killed["notes"][0]) == ("pass", True)
    assert (done.returncode, always["status"], "out of memory" in always["message"]) == (2, "error", True)
    assert (tmp_path / "tries").read_text() == "xx"


@pytest.mark.slow(ci=True)
def test_a_full_disk_is_an_error_and_later_models_still_run(tmp_path):
    big = model(tmp_path, "big", "self.fc = nn.Linear(8, 500_000)")
    write_config(tmp_path, [big, model(tmp_path, "small")])

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4_000_000, 4_000_000))

    done = subprocess.run(command("run", "--out", "out"), cwd=tmp_path, preexec_fn=limit_file_size)
    rows = rows_in(tmp_path / "out")
    assert (done.returncode, rows["big"]["status"], rows["small"]["status"]) == (2, "error", "pass")
    assert "disk is full" in rows["big"]["message"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--config", "wrong.yml"], "wrong.yml"),
        (["--models", "lenett"], "Did you mean 'lenet'"),
        (["--shard", "0/2"], "K from 1 to N"),
        (["--python", "/no/such/python"], "no such interpreter"),
    ],
)
@pytest.mark.slow(ci=True)
def test_bad_input_names_the_fix_and_leaves_the_last_results(tmp_path, arguments, words):
    write_config(tmp_path, [{"name": "lenet", "builtin": "lenet"}])
    (tmp_path / "wrong.yml").write_text("version: 1\nmodles: []\n")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/results.json").write_text('{"verdict": "pass"}')
    done = cinn_diff("run", "--out", "out", *arguments, cwd=tmp_path)
    assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (2, True, False), (
        done.stderr
    )
    assert (tmp_path / "out/results.json").read_text() == '{"verdict": "pass"}'


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"env": {"PYTHONHOME": "/nowhere"}}, "could not be imported"),
        ({"device": "gpu", "env": {"CUDA_VISIBLE_DEVICES": ""}}, "sees no GPU"),
    ],
)
@pytest.mark.slow(ci=True)
def test_a_worker_that_cannot_start_is_an_error(check, keys, words):
    row = check(builtin="lenet", **keys)
    assert (row.status, words in row.message) == ("error", True), row.message


@pytest.mark.slow(ci=True)
def test_an_unsupported_paddle_gets_one_sentence(tmp_path, paddle_python):
    write_config(tmp_path, [{"name": "lenet", "builtin": "lenet"}])
    done = cinn_diff("run", "--out", "out", "--python", paddle_python("3.0.0"), cwd=tmp_path)
    message = rows_in(tmp_path / "out")["lenet"]["message"]
    assert (done.returncode, message) == (2, "Paddle 3.0.0 is not supported: install 3.1 or newer.")


@pytest.mark.slow(ci=True)
def test_a_full_output_disk_costs_the_files_and_not_the_verdict(diagnose, job, tmp_path, monkeypatch):
    def copy_to_a_full_disk(source, target):
        if Path(target).is_relative_to(job.plan.out):
            Path(target).write_text("half")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return copy(source, target)

    copy = shutil.copyfile
    monkeypatch.setattr(shutil, "copyfile", copy_to_a_full_disk)
    row = diagnose(name="full", file=write_model(tmp_path, "return F.log_softmax(x * 200)"))
    assert (row.status, row.first_failing_op.op, row.first_failing_op.paths) == (
        "mismatch",
        "pd_op.log_softmax",
        [],
    )
    assert "No reproducer could be written" in row.notes[-1]
    assert os.listdir(job.plan.out / "full") == ["worker.log"]


@pytest.mark.slow(ci=True)
def test_a_hang_for_want_of_memory_is_not_the_compilers_fault(tmp_path, check, plant):
    keys = {"timeout": {"compile": 8}, **plant(kind="starve", op="pd_op.tanh")}
    row = check(file=write_model(tmp_path, "return x.tanh()"), **keys)
    assert (row.status, "ulimit -v" in row.message) == ("error", True)


@pytest.mark.slow
def test_under_a_memory_cap_no_healthy_model_fails(tmp_path):
    widths = range(2, 26)
    write_config(
        tmp_path, [model(tmp_path, f"m{n}", f"self.fc = nn.Linear(8, {n})", mode="train") for n in widths]
    )

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2_500_000 << 10,) * 2)

    subprocess.run(command("run", "--out", "out", "--jobs", 1), cwd=tmp_path, preexec_fn=cap)
    rows = rows_in(tmp_path / "out").values()
    assert [(row["status"], row["message"]) for row in rows] == [("pass", None)] * len(widths)


@pytest.mark.slow(ci=True)
def test_on_a_full_disk_the_reproducers_make_room_for_the_results(tmp_path, monkeypatch):
    write_atomically(tmp_path / "bert/repro_data/tensors.bin", "large")

    def full_while_the_reproducer_is_there(descriptor):
        if (tmp_path / "bert/repro_data").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full_while_the_reproducer_is_there)
    write_reports(run(failing("bert")), tmp_path, None, None)
    results = read_results(tmp_path / "results.json")
    assert (results.verdict, results.models[0].first_failing_op.paths) == ("fail", [])
    written = {file.name for file in tmp_path.rglob("*") if file.is_file()}
    assert written == {"results.json", "report.md", "junit.xml", "report.html"}

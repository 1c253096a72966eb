"""A result is reused only while every file and variable that it read, and Paddle itself, are as they were."""

import importlib.util
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from cinn_diff.wire.content_digests import tree_digest
from tests.engine.support import cinn_diff, rows_in, write_config, write_model

SCRIPT = """import os, paddle, helper
print("{name}", file=open("ran", "a"))
def f(x):
    return x.tanh() {more}
paddle.jit.to_static(f, full_graph={full_graph})(paddle.randn([4, 8]))
"""


def model(folder, name, init="", **keys):
    """Return a model that appends its name to the file `ran` whenever it is built."""
    counted = f"import glob, os\nprint({name!r}, file=open('ran', 'a'))\n{init}"
    return {"name": name, "file": write_model(folder, "return F.gelu(x)", counted, name=name), **keys}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def ran(folder, *options, **variables):
    """Run the suite, which must pass, and return the names of the models that really ran."""
    (folder / "ran").write_text("")
    done = cinn_diff("run", "--out", "out", "--jobs", 1, *options, cwd=folder, env=variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return set((folder / "ran").read_text().split())


@pytest.mark.slow(ci=True)
def test_only_the_rows_whose_files_or_variables_changed_run_again(tmp_path):
    reads = {
        "imports": "import layers",
        "opens": "open('width.txt').read()",
        "looks": "os.path.exists('override.json')",
        "lists": "glob.glob('samples/*')",
        "tries": "try:\n    import optional\nexcept ImportError:\n    pass",
        "variable": "os.getenv('PIN')",
        "untouched": "open('same.txt').read(); os.getenv('SAME')",
    }
    write_config(tmp_path, [model(tmp_path, name, init) for name, init in reads.items()])
    files = {
        "layers.py": "import deeper",
        "deeper.py": "",
        "width.txt": "8",
        "samples/a": "",
        "same.txt": "1",
    }
    write(tmp_path, files)
    assert ran(tmp_path, PIN="4711") == set(reads)
    published = "".join(path.read_text() for path in (tmp_path / "out").rglob("reads.json"))
    assert "variable:PIN" in published
    assert '4711"' not in published

    write(tmp_path, files)
    assert ran(tmp_path, "--failed", PIN="4711", UNRELATED="1") == set()

    write(
        tmp_path,
        {"deeper.py": "A = 1", "width.txt": "9", "override.json": "", "samples/b": "", "optional.py": ""},
    )
    assert ran(tmp_path, "--resume", PIN="4712") == set(reads) - {"untouched"}


@pytest.mark.slow
def test_a_module_that_stays_imported_counts_for_each_model_that_uses_it(tmp_path):
    write(tmp_path, {"library/shared.py": "WIDTH = open('width.txt').read()", "width.txt": "8"})
    models = [model(tmp_path, name, "import shared") for name in ("first", "second")]
    write_config(tmp_path, models, env={"PYTHONPATH": str(tmp_path / "library")})
    ran(tmp_path)
    assert ran(tmp_path, "--resume") == set()
    write(tmp_path, {"width.txt": "9"})
    assert ran(tmp_path, "--resume") == {"first", "second"}


@pytest.mark.slow
def test_a_script_is_followed_into_its_imports_and_under_sot_depends_on_every_variable(tmp_path):
    files = {
        "whole.py": SCRIPT.format(name="whole", more="", full_graph=True),
        "sot.py": SCRIPT.format(name="sot", more="* len(os.environ['SCALE'])", full_graph=False),
        "helper.py": "",
    }
    write(tmp_path, files)
    write_config(tmp_path, [{"name": "whole", "module": "whole"}, {"name": "sot", "script": "sot.py"}])
    ran(tmp_path, SCALE="a")
    assert ran(tmp_path, "--resume", SCALE="a") == set()
    assert ran(tmp_path, "--resume", SCALE="aa") == {"sot"}
    write(tmp_path, {"helper.py": "A = 1"})
    assert ran(tmp_path, "--resume", SCALE="aa") == {"sot", "whole"}


@pytest.mark.slow
def test_a_row_whose_reads_cannot_be_known_always_runs_again(tmp_path):
    write(tmp_path, {"train.py": SCRIPT.format(name="shell", more="", full_graph=True), "helper.py": ""})
    write(tmp_path, {"train.sh": "python train.py\n", "count.txt": ""})
    models = [
        {"name": "shell", "script": "train.sh"},
        model(tmp_path, "spawns", "os.system('true')"),
        model(tmp_path, "native", "decode = lambda: paddle.vision.ops.read_file('a.jpg')"),
        model(
            tmp_path,
            "rewrites",
            "open('count.txt').read(); print(1, file=open('count.txt', 'a'), flush=True)",
        ),
        model(tmp_path, "known"),
    ]
    write_config(tmp_path, models)
    ran(tmp_path)
    assert ran(tmp_path, "--resume") == {"shell", "spawns", "native", "rewrites"}


@pytest.mark.slow
def test_nothing_is_kept_from_an_earlier_release_another_machine_or_other_native_settings(tmp_path):
    write_config(tmp_path, [model(tmp_path, "net")])
    ran(tmp_path)
    results = json.loads((tmp_path / "out/results.json").read_text())
    results["environment"]["build"] = "0123456789abcdef"
    del results["models"][0]["reads"]
    (tmp_path / "out/results.json").write_text(json.dumps(results))
    assert ran(tmp_path, "--resume") == {"net"}

    assert ran(tmp_path, "--resume", ONEDNN_MAX_CPU_ISA="AVX2") == {"net"}
    elsewhere = str(tmp_path / "cache")
    assert ran(tmp_path, "--resume", ONEDNN_MAX_CPU_ISA="AVX2", CINN_DIFF_CACHE_DIR=elsewhere) == {"net"}


@pytest.mark.slow(ci=True)
def test_a_row_of_cases_is_kept(tmp_path):
    write_config(tmp_path, [{"name": "sweep", "ops": ["tanh"], "cases_per_op": 2}])
    ran(tmp_path)
    before = rows_in(tmp_path / "out")
    ran(tmp_path, "--resume")
    assert rows_in(tmp_path / "out") == before


def shard(folder, number, out, *options, **variables):
    done = cinn_diff("run", "--shard", f"{number}/2", "--out", out, *options, cwd=folder, env=variables)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_shards_that_read_different_things_do_not_merge(tmp_path):
    write(tmp_path, {"layers.py": "import os; os.getenv('WIDTH')", "own.txt": "1"})
    write_config(
        tmp_path,
        [model(tmp_path, "a", "import layers; open('own.txt')"), model(tmp_path, "b", "import layers")],
    )
    shard(tmp_path, 1, "first")
    shard(tmp_path, 2, "same", UNRELATED="1")
    shard(tmp_path, 2, "variable", WIDTH="9")

    def refusal(second, **variables):
        return cinn_diff("merge", "first", second, "--out", "joined", cwd=tmp_path, env=variables).stderr

    assert refusal("same") == ""
    assert "WIDTH has changed" in refusal("variable")
    write(tmp_path, {"own.txt": "2"})
    assert "own.txt has changed" in refusal("same")
    write(tmp_path, {"layers.py": ""})
    shard(tmp_path, 2, "edited", CINN_DIFF_CACHE_DIR=str(tmp_path / "second machine"))
    assert "layers.py has changed" in refusal("edited", CINN_DIFF_CACHE_DIR=str(tmp_path / "third machine"))


@pytest.mark.slow
def test_a_build_is_recognised_by_the_content_of_its_files(tmp_path):
    installed = Path(importlib.util.find_spec("paddle").origin).parent
    shutil.copytree(installed, tmp_path / "build/paddle", copy_function=os.symlink)
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path / "build"} exec {sys.executable} -B "$@"\n')
    python.chmod(0o755)
    write_config(tmp_path, [model(tmp_path, "a"), model(tmp_path, "b")])
    shard(tmp_path, 1, "first")
    shard(tmp_path, 2, "second", "--python", python)
    assert cinn_diff("merge", "first", "second", "--out", "joined", cwd=tmp_path).returncode == 0

    # The link is replaced, so the installed file stays as it is.
    source = tmp_path / "build/paddle/autograd/ir_backward.py"
    text = source.read_text()
    source.unlink()
    source.write_text(f"{text}\nEDITED = True\n")
    resumed = cinn_diff(
        "run", "--shard", "2/2", "--out", "second", "--python", python, "--resume", cwd=tmp_path
    )
    assert "another build of Paddle" in resumed.stderr
    shard(tmp_path, 2, "second", "--python", python)
    assert (
        "different Paddle builds"
        in cinn_diff("merge", "first", "second", "--out", "joined", cwd=tmp_path).stderr
    )


@pytest.mark.slow(ci=True)
def test_a_remembered_digest_sees_an_edit_that_keeps_the_size_and_the_time(tmp_path):
    write(tmp_path, {"kernel.so": "a"})
    before = tree_digest(tmp_path)
    times = (tmp_path / "kernel.so").stat()
    write(tmp_path, {"__pycache__/ops.pyc": ""})
    assert tree_digest(tmp_path) == before
    write(tmp_path, {"kernel.so": "b"})
    os.utime(tmp_path / "kernel.so", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert tree_digest(tmp_path) != before


@pytest.mark.slow
def test_the_bases_kept_code_serves_only_while_the_models_imports_stay(tmp_path):
    base = tmp_path / "python"
    base.write_text(f'#!/bin/sh\nSIDE=base exec {sys.executable} "$@"\n')
    base.chmod(0o755)
    write(tmp_path, {"layers.py": ""})
    init = "import layers; print(os.getenv('SIDE', ''), file=open('ran', 'a'))"
    write_config(tmp_path, [model(tmp_path, "net", init)])
    assert "base" in ran(tmp_path, "--base-python", base)
    assert "base" not in ran(tmp_path, "--base-python", base)
    write(tmp_path, {"layers.py": "A = 1"})
    assert "base" in ran(tmp_path, "--base-python", base)

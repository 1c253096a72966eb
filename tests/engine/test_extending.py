"""The recipes in docs/architecture.md, followed to the letter on a copy of the package."""

import re
import shutil

import pytest

from tests.engine.support import TESTS, cinn_diff, rows_in, write_config

ROOT = TESTS.parent


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extended")
    package = shutil.copytree(ROOT / "bot/cinn_diff", folder / "lib/cinn_diff")
    steps = re.findall(
        r"```python\n# (\S+)\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL
    )
    assert [(package / file).exists() for file, _ in steps] == [False, True, False, True]
    for file, code in steps:
        path = package / file
        table = "    for kind in (\n"
        path.write_text(path.read_text().replace(table, table + code) if path.exists() else code)
    (folder / "gelu.txt").write_text("GELU")
    (folder / "identity.txt").write_text("Identity")
    write_config(
        folder, [{"name": n, "activation": f"{n}.txt"} for n in ("gelu", "identity")], candidate="toy"
    )
    done = cinn_diff("run", "--out", "out", cwd=folder, env={"PYTHONPATH": str(folder / "lib")})
    assert done.returncode == 2, done.stdout + done.stderr
    return rows_in(folder / "out")


@pytest.mark.slow(ci=True)
def test_a_run_uses_a_new_pipeline_and_a_new_source(rows):
    row = rows["gelu"]
    assert (row["status"], row["candidate"], row["rewrites"], row["tensors"]) == ("pass", "toy", 1, 1)


@pytest.mark.slow(ci=True)
def test_a_new_pipeline_that_made_no_kernel_does_not_pass(rows):
    assert rows["identity"]["status"] == "not_compiled"

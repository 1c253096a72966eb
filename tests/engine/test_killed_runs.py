"""A run that is killed leaves no process, and no files beyond the next run."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.engine.support import cinn_diff, command, write_config
from tests.engine.test_bad_days import wait_for

# One child stays in the group. The other leaves the session, clears its environment and loses its parent.
SCRIPT = """
mkdir -p "$TMPDIR/cache/inner" && chmod -R a-w "$TMPDIR/cache"
sleep 1000 & echo $! >> pids
(env -i setsid sleep 1000 & echo $! >> pids)
echo $$ >> pids
mv pids started
exec sleep 1000
"""


def is_running(pid):
    """A process that has ended has no working folder, even before it is reaped."""
    return Path(f"/proc/{pid}/cwd").exists()


@pytest.mark.slow(ci=True)
def test_a_killed_run_ends_its_script_and_only_then_loses_its_files(tmp_path):
    temporary = tmp_path / "temporary"
    (temporary / "cinn-diff-out").mkdir(parents=True)
    env = {"TMPDIR": str(temporary)}
    (tmp_path / "train.sh").write_text(SCRIPT)
    (tmp_path / "quick.sh").write_text("exit 1\n")
    write_config(tmp_path, [{"name": "train", "script": "train.sh"}, {"name": "quick", "script": "quick.sh"}])

    def run_another():
        assert cinn_diff("run", "--models", "quick", "--out", "other", cwd=tmp_path, env=env).returncode == 2

    arguments = command("run", "--models", "train", "--out", "out")
    with subprocess.Popen(arguments, cwd=tmp_path, env=os.environ | env, start_new_session=True) as run:
        try:
            wait_for((tmp_path / "started").exists)
            pids = (tmp_path / "started").read_text().split()
            run_another()
            assert list(map(is_running, pids)) == [True] * 3
            assert list(temporary.glob("*/cache/inner"))
        finally:
            os.killpg(run.pid, signal.SIGKILL)
    wait_for(lambda: not any(map(is_running, pids)))
    run_another()
    assert os.listdir(temporary) == ["cinn-diff-out"]

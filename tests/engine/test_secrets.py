"""No secret that a model or a script prints reaches a file or the terminal. All here are made up."""

import pytest

from tests.engine.support import cinn_diff, rows_in, write_config, write_model

SHELL = {
    "PGPASSWORD": "made-up-1",
    "HTTPS_PROXY": "http://ci:made-up-2@127.0.0.1:9/",
    "WAREHOUSE": "made-up-3",
    "DATA": "/data/imagenet",
}


def leaks(done, out):
    texts = {
        path.name: path.read_bytes() for path in out.rglob("*") if path.is_file() and path.suffix != ".py"
    }
    texts["terminal"] = (done.stdout + done.stderr).encode()
    return [name for name, text in texts.items() if b"made-up-" in text]


@pytest.mark.slow(ci=True)
def test_what_a_script_prints_or_a_model_raises_holds_no_secret(tmp_path):
    (tmp_path / "train.sh").write_text(
        'echo "$PGPASSWORD $HTTPS_PROXY $HUB_TOKEN"\necho "no $DATA"\nexit 1\n'
    )
    raises = "import os; raise ValueError('cannot log in with ' + os.environ['WAREHOUSE'])"
    models = [
        {"name": "script", "script": "train.sh", "env": {"HUB_TOKEN": "made-up-4"}},
        {"name": "model", "file": write_model(tmp_path, "return x", raises)},
    ]
    write_config(tmp_path, models)
    done = cinn_diff("run", "--out", "out", cwd=tmp_path, env=SHELL)

    assert leaks(done, tmp_path / "out") == []
    rows = rows_in(tmp_path / "out")
    assert "cannot log in with [$WAREHOUSE]" in rows["model"]["message"]
    printed = "[$PGPASSWORD] http://ci:[$HTTPS_PROXY]@127.0.0.1:9/ [$HUB_TOKEN]\nno /data/imagenet"
    assert rows["script"]["log_tail"] == printed


@pytest.mark.slow(ci=True)
def test_a_reproducer_holds_no_secret_of_the_config(tmp_path):
    model = {"name": "model", "file": write_model(tmp_path, "return F.log_softmax(x * 200)")}
    write_config(
        tmp_path, [model], env={"HUB_TOKEN": "made-up-4", "INDEX": "http://ci:made-up-5@127.0.0.1:9/"}
    )
    done = cinn_diff("run", "--out", "out", cwd=tmp_path, env=SHELL)

    assert rows_in(tmp_path / "out")["model"]["first_failing_op"]["repro"]
    assert leaks(done, tmp_path / "out") == []

"""Secrets are masked whatever their variable is called, and the rest of a log stays. All here are made up."""

import base64

import pytest

from cinn_diff.core.masking import Secrets
from cinn_diff.runner.processes.worker_log import HEAD_BYTES, TAIL_BYTES, Log

SECRET = "k7Qm-made-up-9xZ2w"


@pytest.mark.parametrize(
    ("name", "value", "printed"),
    [
        ("PGPASSWORD", "swordfish", "swordfish"),
        ("MYSQL_PWD", "4711", "4711"),
        ("DEPLOY", SECRET, SECRET),
        ("DEPLOY", "hunter2", "hunter2"),
        ("DEPLOY", "correct horse battery", "correct horse battery"),
        ("DEPLOY", "839201847561", "839201847561"),
        ("DEPLOY", "/Xk3bPq/9zL+madeUp==", "/Xk3bPq/9zL+madeUp=="),
        ("DEPLOY", f"Bearer {SECRET}", SECRET),
        ("DEPLOY", f"-----BEGIN-----\n{SECRET}\n-----END-----", SECRET),
        ("DEPLOY", "made\\up'1\"x", "made\\\\up\\'1\"x"),
        ("DATABASE", "host=db user=ci password=swordfish", "swordfish"),
        ("SETTINGS", '{"user": "ci", "token": "swordfish"}', "swordfish"),
        ("HTTPS_PROXY", "http://ci:swordfish@127.0.0.1:9/", "swordfish"),
        ("HTTPS_PROXY", "http://ci:sword%40fish@127.0.0.1:9/", "sword@fish"),
        ("HTTPS_PROXY", "http://ci:sword/fi@sh@127.0.0.1:9/", "sword/fi@sh"),
        ("HTTPS_PROXY", "http://ci:swordfish@127.0.0.1:9/", base64.b64encode(b"ci:swordfish").decode()),
        ("REMOTE", f"https://{SECRET}@127.0.0.1/repo.git", SECRET),
        ("HOOK", f"https://127.0.0.1/services/{SECRET}", SECRET),
        ("DATA", f"https://127.0.0.1/data.tar?sig={SECRET}&v=1", SECRET),
    ],
)
def test_a_secret_is_masked_wherever_it_is_printed(name, value, printed):
    assert Secrets({name: value}).mask(f"refused {printed} twice") == f"refused [${name}] twice"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATA", "/data/imagenet-1k/Train_2012"),
        ("DATA", "datasets/coco2017"),
        ("CONFIG", "resnet50.yml"),
        ("PATH", "/usr/local/cuda-12.4/bin:/usr/bin"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-Xk3b/agent.12"),
        ("STAGE", "production"),
        ("DTYPE", "bfloat16"),
        ("CUDA_VERSION", "12.4.131"),
        ("BATCH", "131072"),
        ("USE_AUTH", "true"),
        ("TOKENIZERS_PARALLELISM", "false"),
        ("INDEX", "https://mirror-01.example.test:8443/packages/simple"),
        ("GITHUB_SHA", "9e50bd9" * 5),
    ],
)
def test_paths_and_ordinary_words_stay(name, value):
    text = f"no {value} here"
    assert Secrets({name: value}).mask(text) == text


def test_a_word_is_masked_after_its_own_name():
    masked = Secrets({"LOGIN": "swordfish"}).mask("LOGIN=swordfish {'LOGIN': 'swordfish'}")
    assert masked == "LOGIN=[$LOGIN] {'LOGIN': '[$LOGIN]'}"


def test_a_url_keeps_its_host_and_loses_its_password_wherever_it_came_from():
    assert (
        Secrets({}).mask("GET http://ci:swordfish@127.0.0.1:9/a") == "GET http://ci:[$password]@127.0.0.1:9/a"
    )


def test_a_secret_that_was_cut_short_is_masked():
    secrets = Secrets({"DEPLOY": SECRET})
    assert secrets.mask(f"({SECRET[:14]}) and {SECRET[:6]}") == "([$DEPLOY]) and [$DEPLOY]"


def test_a_path_that_only_starts_like_a_secret_stays():
    text = "/data/experiments-of-may/1"
    assert Secrets({"JOB": "experiments-of-june"}).mask(text) == text


def test_a_secret_that_comes_in_two_reads_is_masked(monkeypatch):
    monkeypatch.setenv("DEPLOY", SECRET)
    log = Log()
    log.add(f"using {SECRET[:3]}".encode())
    since = log.size
    log.add(f"\x1b[0m{SECRET[3:]} now\n".encode())
    assert log.contents() == b"using [$DEPLOY] now\n"
    assert log.end(since) == "using [$DEPLOY] now"


def test_no_half_of_a_secret_is_left_where_a_long_log_is_cut(monkeypatch):
    monkeypatch.setenv("DEPLOY", SECRET)
    log = Log()
    log.add(b"." * (HEAD_BYTES - 9) + SECRET.encode() + b"\n" * 100)
    log.add(SECRET.encode() + b"." * (TAIL_BYTES - 12) + b"end")
    for text in (log.contents().decode(), log.text()):
        assert SECRET[:9] not in text
        assert SECRET[-9:] not in text
        assert text.endswith("...end")

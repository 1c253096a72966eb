"""Captures that earlier releases wrote keep opening."""

import json
import shutil
from pathlib import Path

import pytest

from cinn_diff.core.errors import CannotJudge
from cinn_diff.runner.artifacts.reproduce import reproduce
from cinn_diff.wire.capture_files import read_graph

VERSION_1 = Path(__file__).parent / "version_1"


def test_a_version_1_capture_still_replays_its_fault(capsys):
    assert reproduce(VERSION_1) == 1
    assert "96 of 128 values differ" in capsys.readouterr().out


def test_a_newer_capture_is_refused_with_the_fix(tmp_path):
    graph = json.loads(Path(shutil.copy(VERSION_1 / "graph.json", tmp_path)).read_text())
    (tmp_path / "graph.json").write_text(json.dumps(graph | {"version": 2}))
    with pytest.raises(CannotJudge, match="upgrade cinn-diff"):
        read_graph(tmp_path)

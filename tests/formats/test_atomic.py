import resource
import subprocess
import sys

from cinn_diff.formats.atomic_write import write_atomically


def test_a_write_makes_its_folder_and_replaces_the_old_file(tmp_path):
    path = tmp_path / "new" / "file"
    write_atomically(path, b"old")
    write_atomically(path, "新")
    assert path.read_bytes() == "新".encode()
    assert list(path.parent.iterdir()) == [path]


def test_a_write_that_runs_out_of_space_keeps_the_old_file_and_leaves_nothing(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    script = (
        f"from cinn_diff.formats.atomic_write import *; write_atomically(Path({str(path)!r}), bytes(9999))"
    )
    done = subprocess.run(
        [sys.executable, "-B", "-c", script],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        capture_output=True,
        text=True,
    )
    assert f"File too large: '{path}'" in done.stderr
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]

"""Finds what a dump folder holds. A damaged file is noted and the rest is still read."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..core.errors import CannotJudge
from . import graphs
from .graphs import DumpedOp
from .tensor_file import Damaged

TENSORS = "saved_tensors"
MAX_TEXT_BYTES = 64 << 20
_TENSOR_NAME = re.compile(r"(.+?)-(input|output)-(.+)", re.DOTALL)
Parsed = TypeVar("Parsed")


class TensorFile(NamedTuple):
    op: str
    is_output: bool
    variable: str
    path: str
    written_ns: int


@dataclass
class Cluster:
    """A subgraph of the Paddle graph that was handed to CINN."""

    index: str
    inputs: list[str]
    outputs: list[str]
    internals: list[str]
    ops: list[DumpedOp]
    cinn_names: dict[str, str]

    @property
    def variables(self) -> set[str]:
        return {*self.inputs, *self.outputs, *self.internals, *graphs.variables(self.ops)}


@dataclass
class Compilation:
    """CINN's graph for one cluster, after its last pass."""

    index: str
    ops: list[DumpedOp]
    dot_path: str
    txt_path: str | None


@dataclass
class Dump:
    tensor_folder: Path
    # By file name.
    tensors: dict[str, TensorFile] = field(default_factory=dict)
    clusters: list[Cluster] = field(default_factory=list)
    compilations: list[Compilation] = field(default_factory=list)
    # One sentence for each file that could not be read.
    damaged: list[str] = field(default_factory=list)


def read_dump(root: Path) -> Dump:
    """List the tensors, clusters and compilations in a dump folder. Record each damaged file."""
    if not root.is_dir():
        raise CannotJudge(
            f"{root} is not a folder. Give the folder that FLAGS_static_runtime_data_save_path named."
        )
    root = root.parent if root.name == TENSORS else root
    dump = Dump(root / TENSORS)
    for name, entry in _files(dump.tensor_folder) if dump.tensor_folder.is_dir() else ():
        # share_buffer only aliases memory, so its files hold whatever was there before.
        if (parts := _TENSOR_NAME.fullmatch(name)) and parts[1] != "share_buffer":
            if entry.is_file():
                written = entry.stat().st_mtime_ns
                dump.tensors[name] = TensorFile(parts[1], parts[2] == "output", parts[3], entry.path, written)
            else:
                dump.damaged.append(f"{entry.path} is not a regular file")
    if not dump.tensors:
        raise CannotJudge(
            f"{root} has no tensors in {TENSORS}/, so there is nothing to compare. Paddle 3 writes them only "
            "with FLAGS_enable_pir_api=0 beside FLAGS_save_static_runtime_data=1; for a default Paddle 3, "
            "use `cinn-diff run` with a `script:` model."
        )
    variable_maps = root / "paddle2cinn_varmap" / "paddle2cinn_varmap.txt"
    maps = _read(variable_maps, graphs.parse_variable_maps, dump, optional=True) or {}
    dump.clusters = [
        _cluster(index, folder, maps, dump) for index, folder in _numbered_paths(root, "cluster_")
    ]
    for index, folder in _numbered_paths(root / "cinn_pass", "fusion_groups_"):
        for _, dot in _numbered_paths(folder, "pass_", r"_.*_after\.dot")[-1:]:
            if ops := _read(dot, graphs.parse_dot, dump):
                txt = dot.with_suffix(".txt")
                dump.compilations.append(
                    Compilation(index, ops, str(dot), str(txt) if txt.exists() else None)
                )
    return dump


def _cluster(index: str, folder: Path, maps: dict[str, dict[str, str]], dump: Dump) -> Cluster:
    # The first Paddle versions with this dump wrote no key.
    key = _read(folder / "graph_compilation_key.txt", str.strip, dump, optional=True)
    return Cluster(
        index,
        _read(folder / "cluster_inputs.txt", graphs.parse_names, dump) or [],
        _read(folder / "cluster_outputs.txt", graphs.parse_names, dump) or [],
        _read(folder / "cluster_intervals.txt", graphs.parse_names, dump, optional=True) or [],
        _read(folder / "subgraph.txt", graphs.parse_subgraph, dump, optional=True) or [],
        maps.get(key or "", {}),
    )


def _files(folder: Path, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield every file under a folder, with its path relative to that folder."""
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            # A slash in a variable's name makes a folder. Dot files are what macOS adds to an archive.
            if entry.is_dir(follow_symlinks=False):
                yield from _files(Path(entry.path), f"{prefix}{entry.name}/")
            elif not entry.name.startswith("."):
                yield prefix + entry.name, entry


def _numbered_paths(folder: Path, prefix: str, suffix: str = "") -> list[tuple[str, Path]]:
    """Return the number and path of each entry named PREFIX + number + SUFFIX, in numeric order."""
    pattern = f"{prefix}([0-9]+){suffix}"
    found = ((re.fullmatch(pattern, path.name), path) for path in folder.glob(f"{prefix}*"))
    return sorted(((match[1], path) for match, path in found if match), key=lambda pair: int(pair[0]))


def _read(path: Path, parse: Callable[[str], Parsed], dump: Dump, optional: bool = False) -> Parsed | None:
    """Return a text file's parsed contents, or None. An unreadable file is recorded in `dump.damaged`."""
    if optional and not path.exists():
        return None
    try:
        if not path.is_file() or path.stat().st_size > MAX_TEXT_BYTES:
            raise Damaged(f"is missing, or larger than {MAX_TEXT_BYTES >> 20} MiB")
        return parse(path.read_text(encoding="utf-8-sig", errors="replace"))
    except Damaged as problem:
        dump.damaged.append(f"{path} {problem}")
    except OSError as problem:
        dump.damaged.append(f"{path} cannot be read: {problem.strerror}")
    return None

"""`cinn-diff merge`: join the output folders of a run's shards."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

import click

from ..core.code.diff import FILE
from ..core.errors import CannotJudge
from ..core.results import EXIT_STATUS, Results
from ..formats.atomic_write import write_atomically
from ..formats.config_file import load_config
from ..formats.results_file import read_results
from ..report.rendering import load_overrides
from ..report.report_files import local_context, write_report_folder
from ..report.safe_text import one_line
from ..report.terminal import print_summary
from ..runner.artifacts.output_folder import claim_output, row_folder
from ..runner.planning.read_digests import conflicts, edited_files
from ..runner.planning.reads_file import load_reads
from ..runner.planning.shards import merge_results


@click.command()
@click.argument("folders", nargs=-1, type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The folder for the joined run.")
@click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    help="The config, so that the models of lost shards can be listed.",
)
def merge(folders: tuple[Path, ...], out: Path, config_path: Path | None) -> None:
    """Join shards. The models of a shard that gave no results become `missing`."""
    if any(folder.resolve() == out.resolve() for folder in folders):
        raise CannotJudge(f"{out} is one of the shards. Give --out a folder of its own.")
    with claim_output(out):
        config = load_config(config_path) if config_path else None
        shards = {}
        lost = []
        for folder in folders:
            try:
                shards[folder] = read_results(folder / "results.json")
            except (CannotJudge, OSError) as problem:
                lost.append(f"The shard {folder.name} was left out: {problem}")
        if not shards and not config:
            raise CannotJudge(
                " ".join([*lost, "There is nothing to merge. Give the --out folders of the shards."])
            )
        results = merge_results(list(shards.values()), config)
        _require_same_reads(shards)
        results.notes += lost
        for folder, shard in shards.items():
            for row in shard.models:
                if (kept := row_folder(folder, row.name)).is_dir() and not kept.is_symlink():
                    shutil.copytree(kept, row_folder(out, row.name), ignore=_links, dirs_exist_ok=True)
        if results.base_diff:
            files = (folder / FILE for folder in shards)
            write_atomically(
                out / FILE,
                b"".join(file.read_bytes() for file in files if file.is_file() and not file.is_symlink()),
            )
        custom = (
            config_path.parent / config.templates if config_path and config and config.templates else None
        )
        write_report_folder(results, out, load_overrides(custom) if custom else None, config_path)
    print_summary(results, local_context(out, config_path))
    sys.exit(EXIT_STATUS[results.verdict])


def _require_same_reads(shards: Mapping[Path, Results]) -> None:
    """Refuse shards that did not all see the same files and variables."""
    loaded = (
        load_reads(row_folder(folder, row.name), row.reads)
        for folder, shard in shards.items()
        for row in shard.models
    )
    reads = list(filter(None, loaded))
    changed = list(conflicts(reads))
    # The shards of a workflow all measure one commit, but the checkout may hold another commit by now. So
    # only a local run is compared with the files on disk.
    if not any(shard.origin for shard in shards.values()):
        changed += edited_files(reads)
    if changed:
        name = one_line(changed[0])
        raise CannotJudge(
            f"{name} has changed since a shard read it. Run the shards again, each with --resume."
        )


def _links(folder: str, names: list[str]) -> list[str]:
    """Return the symbolic links in a folder, so that they are not copied.

    A shard ran a PR's code, and a link from that code must not pull in a file of this machine.
    """
    return [name for name in names if Path(folder, name).is_symlink()]

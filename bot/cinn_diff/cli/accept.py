"""`cinn-diff accept`: write the located faults of a run as known failures."""

from __future__ import annotations

from pathlib import Path

import click
import yaml

from ..core.errors import CannotJudge
from ..core.faults.accepting import accepted, can_be_accepted
from ..core.results import CANDIDATE_WRONG, Fault, ModelResult, Results
from ..formats.atomic_write import locked_folder, write_atomically
from ..formats.config_edit import naming_known_failures
from ..formats.config_file import load_config, parse_config
from ..formats.known_failures_file import parse_known_failures
from ..formats.results_file import read_results
from ..report.numbers import count
from ..report.row_text import result_words
from ..report.safe_text import one_line
from ..runner.suites.options import DEFAULT_CONFIG

DEFAULT_FILE = "known-failures.yml"


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option(
    "--config", type=click.Path(path_type=Path), help=f"Default: {DEFAULT_CONFIG}, if there is one."
)
@click.option(
    "--file",
    type=click.Path(path_type=Path),
    help=f"Write to this file, and leave the config alone. Default: the config's file, or {DEFAULT_FILE}.",
)
def accept(folder: Path, config: Path | None, file: Path | None) -> None:
    """List the located faults of the run in FOLDER as known failures, and drop those that are gone."""
    results = read_results(folder if folder.is_file() else folder / "results.json")
    if config is None and DEFAULT_CONFIG.exists():
        config = DEFAULT_CONFIG
    if config and not file:
        _update_list(results, _known_failures_file_of(config))
    else:
        file = file or Path(DEFAULT_FILE)
        if not file.exists():
            click.echo(f"To use this file, add this line to the config: known_failures: {file}")
        _update_list(results, file)
    _print_unacceptable(results)


def _known_failures_file_of(config: Path) -> Path:
    """Return the config's file of known failures. If it names no file, edit the config to name one."""
    # If the config is a symbolic link, it stays a link. The lock is on the folder, because the file is
    # replaced.
    with locked_folder(config.resolve().parent):
        if named := load_config(config).known_failures_file:
            return config.parent / named
        file = config.parent / DEFAULT_FILE
        edited = naming_known_failures(config.read_bytes(), DEFAULT_FILE)
        parse_config(edited.config, f"{config}, as it would be written")
        if edited.moved_entries and file.exists():
            raise CannotJudge(
                f"{config} lists known failures, and so does {file}. Move them all into that file."
            )
        if edited.moved_entries:
            parse_known_failures(edited.moved_entries, f"{file}, as it would be written")
            write_atomically(file, edited.moved_entries)
        write_atomically(config.resolve(), edited.config)
    click.echo(f"{config} now names {DEFAULT_FILE} as its known failures.")
    return file


def _update_list(results: Results, file: Path) -> None:
    """Add the run's faults to the known-failures file, and remove the entries that are fixed."""
    target = file.resolve()
    with locked_folder(target.parent):
        before = parse_known_failures(target.read_bytes() if target.exists() else b"", str(file))
        old = [entry.fault for entry in before.entries]
        kept, added = accepted(old, results)
        if added or kept != old or not target.exists():
            text = before.rewritten(kept, added)
            # Parse the new text first, so that an invalid file never replaces a valid one.
            parse_known_failures(text.encode(errors="replace"), f"{file}, as it would be written")
            write_atomically(target, text)
    removed = kept.count(None)
    total = len(kept) - removed + len(added)
    changed = sum(entry not in (None, old_entry) for entry, old_entry in zip(kept, old, strict=True))
    click.echo(f"{file}: {len(added)} added, {changed} changed, {removed} removed, {total} in all.")
    if added or changed:
        click.echo("Run again: an accepted fault may have hidden other faults.")


def _print_unacceptable(results: Results) -> None:
    rows = [row for row in results.measured if row.verdict != "pass" and not _is_accepted(row)]
    if rows:
        click.echo(f"{count(len(rows), 'row')} cannot be accepted. Fix them, or leave them out with `skip`:")
    for row in rows:
        reason = one_line(row.message or result_words(row), 160)
        unlocated = [label for fault in row.faults if not can_be_accepted(fault) for label in _labels(fault)]
        for name in dict.fromkeys(unlocated) or [row.name]:
            entry = {one_line(name): f"not located, in {one_line(row.name)}" if unlocated else reason}
            click.echo("  " + yaml.safe_dump(entry, width=1000, allow_unicode=True), nl=False)


def _labels(fault: Fault) -> list[str]:
    return fault.case_labels or ([fault.case_label] if fault.case_label else [])


def _is_accepted(row: ModelResult) -> bool:
    """Return whether the row has new faults, and `accept` has listed them all."""
    new = [fault for fault in row.faults if fault.known_reason is None]
    return row.status in CANDIDATE_WRONG and bool(new) and all(map(can_be_accepted, new))

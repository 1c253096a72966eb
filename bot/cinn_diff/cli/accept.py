"""`cinn-diff accept`: write the located faults of a run as known failures."""

from __future__ import annotations

from pathlib import Path

import click
import yaml

from ..core.faults.accepting import accepted
from ..core.results import CANDIDATE_WRONG, Fault, ModelResult
from ..formats.atomic_write import locked_folder, write_atomically
from ..formats.known_failures_file import parse_known_failures
from ..formats.results_file import read_results
from ..report.numbers import count
from ..report.outline import result_words
from ..report.safe_text import one_line


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--file", type=click.Path(path_type=Path), default="known-failures.yml", show_default=True)
def accept(folder: Path, file: Path) -> None:
    """List the located faults of the run in FOLDER as known failures, and drop those that are gone."""
    results = read_results(folder if folder.is_file() else folder / "results.json")
    # A link stays one. The folder is locked, since the file itself is replaced.
    target, is_new = file.resolve(), not file.exists()
    with locked_folder(target.parent):
        before = parse_known_failures(target.read_bytes() if target.exists() else b"", str(file))
        old = [entry.fault for entry in before.entries]
        kept, added = accepted(old, results)
        if added or kept != old or is_new:
            text = before.rewritten(kept, added)
            # What the reader would refuse must not replace what it takes.
            parse_known_failures(text.encode(errors="replace"), f"{file}, as it would be written")
            write_atomically(target, text)
    removed, total = kept.count(None), len(kept) - kept.count(None) + len(added)
    changed = sum(entry not in (None, was) for entry, was in zip(kept, old, strict=True))
    click.echo(f"{file}: {len(added)} added, {changed} changed, {removed} removed, {total} in all.")
    if is_new:
        click.echo(f"Name it in the config, if that does not yet: known_failures: {file}")
    if stuck := [row for row in results.measured if row.verdict != "pass" and not _is_accepted(row)]:
        click.echo(
            f"{count(len(stuck), 'row')} cannot be accepted. Mend them, or leave them out with `skip`:"
        )
        for row in stuck:
            reason = one_line(row.message or result_words(row), 160)
            unlocated = [label for fault in row.faults if not fault.op for label in _labels(fault)]
            for name in dict.fromkeys(unlocated) or [row.name]:
                entry = {one_line(name): f"not located, in {one_line(row.name)}" if unlocated else reason}
                click.echo("  " + yaml.safe_dump(entry, width=1000, allow_unicode=True), nl=False)
    if added or changed:
        click.echo("Run again: a fault may have hidden others behind it.")


def _labels(fault: Fault) -> list[str]:
    return fault.case_labels or ([fault.case_label] if fault.case_label else [])


def _is_accepted(row: ModelResult) -> bool:
    new = [fault for fault in row.faults if fault.known_reason is None]
    return row.status in CANDIDATE_WRONG and bool(new) and all(fault.op for fault in new)

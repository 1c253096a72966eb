"""One entry of `known_failure` or `known_failures`, as it is written."""

from __future__ import annotations

import io
from dataclasses import asdict
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, NonNegativeFloat, NonNegativeInt, PositiveInt
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.emitter import RoundTripEmitter
from ruamel.yaml.scalarstring import LiteralScalarString

from ..core.faults.error_size import Sizes
from ..core.faults.known_failures import KnownFault
from ..core.results import ErrorSize, Phase, Symptom
from .section import Section
from .settings import Positive
from .sources import Word

PREFIX = "pd_op."


def one_or_many(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


OpName = Annotated[Word, AfterValidator(lambda op: op if "." in op else PREFIX + op)]
OneOrMany = BeforeValidator(one_or_many, json_schema_input_type=list[str] | str)


class AcceptedSize(Section):
    wrong: NonNegativeInt = 0
    """How many elements were out of tolerance."""
    nans: NonNegativeInt = 0
    """How many elements were NaN or infinite on one side only."""
    max_error: NonNegativeFloat = 0
    rms_error: NonNegativeFloat = 0
    detail: str = ""
    """For a wrong shape or dtype: what each side gave."""


class KnownFailure(Section):
    op: OpName
    """With or without the `pd_op.` prefix."""
    reason: str = ""
    phase: Phase | None = None
    symptom: Symptom | None = None
    layer: str | None = None
    slice: Annotated[list[OpName], OneOrMany] = []
    """The ops of the failing subgraph, in order."""
    message: str | None = None
    """Words of a crash's message."""
    signal: str | None = None
    """The signal that ended the process. A process that ends in another way matches too."""
    places: PositiveInt | None = None
    """The most places in one model at which the fault is expected."""
    max_error: Positive | None = None
    """The tolerance that the fault needed when it was accepted. An error of ten times that is new."""
    unstable: bool = False
    """The entry also applies when the candidate's results vary from run to run."""
    candidate: str | None = None
    """The entry applies only under this pipeline."""
    rows: Annotated[list[str], OneOrMany] = []
    """The entry applies only in the rows with these names."""
    cases: Annotated[list[str], OneOrMany] = []
    """The entry applies only in the cases with these labels."""
    drawn: dict[str, PositiveInt] = {}
    """How many cases each series had. The entry also applies to the later cases of those series."""
    in_a_pack: bool = False
    """The entry also applies to other cases that show the fault only together, in one program."""
    any_error: bool = False
    """In the listed `cases`, any crash or wrong inferred shape at the op is expected."""
    any_fault: bool = False
    """The results of the listed `cases` vary from run to run, so any fault of those cases is expected."""
    sizes: dict[str, dict[Literal["output", "gradient", "updated"], AcceptedSize]] = {}
    """How wrong each case or place was when it was accepted. A fault that is worse, or elsewhere, is new."""
    example: dict[str, str] = {}
    """An example of the fault, only for people to read."""

    @property
    def fault(self) -> KnownFault:
        """Return this entry of the file as the value that faults are matched against."""
        sets = {"rows": self.rows, "cases": self.cases, "drawn": self.drawn.items()}
        keys: dict[str, Any] = {**dict(self), **{key: frozenset(items) for key, items in sets.items()}}
        keys.update(slice=tuple(self.slice), example=tuple(self.example.items()))
        keys["sizes"] = {
            place: {role: ErrorSize(**dict(size)) for role, size in sizes.items()}
            for place, sizes in self.sizes.items()
        }
        return KnownFault(**keys)


class _Emitter(RoundTripEmitter):
    def expect_block_sequence_item(self, first: bool = False) -> None:
        # After a flow-style item with a comment, ruamel.yaml would join the first two lines of the next item.
        self.no_newline = False
        super().expect_block_sequence_item(first)


def round_trip() -> YAML:
    """Return a YAML reader and writer that keeps comments, quotes and order."""
    yaml = YAML()
    yaml.Emitter = _Emitter
    yaml.preserve_quotes = True
    yaml.width = 1000
    return yaml


def entry_node(entry: KnownFault) -> CommentedMap:
    """Return an entry as a YAML node. Each row and case gets its own line, to keep diffs small."""
    keys = asdict(entry)
    ops = CommentedSeq(op.removeprefix(PREFIX) for op in entry.slice)
    ops.fa.set_flow_style()
    example = {
        key: LiteralScalarString(text) if "\n" in text and text.replace("\n", "").isprintable() else text
        for key, text in entry.example
    }
    written = {"op": entry.op.removeprefix(PREFIX), "reason": entry.reason, "example": example}
    scope = {
        "slice": ops,
        "rows": sorted(entry.rows),
        "cases": sorted(entry.cases),
        "drawn": dict(sorted(entry.drawn)),
        "sizes": {place: _sizes_node(entry.sizes[place]) for place in sorted(entry.sizes)},
    }
    return CommentedMap((key, value) for key, value in (written | keys | written | scope).items() if value)


def _sizes_node(sizes: Sizes) -> CommentedMap:
    node = CommentedMap(
        (role, {key: figure for key, figure in asdict(size).items() if figure})
        for role, size in sizes.items()
    )
    node.fa.set_flow_style()
    return node


def yaml_text(node: Any) -> str:
    round_trip().dump(node, text := io.StringIO())
    return text.getvalue()


def entry_text(entry: KnownFault) -> str:
    """Return an entry as the text of one item of a YAML list."""
    return yaml_text([entry_node(entry)])

"""What is learnt of a fault after it was located."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ..results import Code, Fault, SliceIr
from .blame import Blame
from .wrong_side import SideEvidence


@dataclass(frozen=True)
class Diagnosis:
    """The details of a located fault. Paths are relative to the output folder."""

    blame: Blame = field(default_factory=Blame)
    files: tuple[str, ...] = ()
    repro: str | None = None
    test: str | None = None
    code: Code | None = None
    ir: SliceIr | None = None
    side: SideEvidence = field(default_factory=SideEvidence)
    notes: tuple[str, ...] = ()

    def applied_to(self, fault: Fault) -> Fault:
        """Return the fault with the details of this diagnosis filled in."""
        return replace(
            fault,
            guilty_pass=self.blame.guilty_pass,
            stage=self.blame.stage,
            deny_ops=self.blame.deny_ops,
            kernel=self.blame.kernel,
            files=list(self.files),
            repro=self.repro,
            test=self.test,
            code=self.code,
            ir=self.ir,
            wrong_side=self.side.wrong or fault.wrong_side,
            side_evidence=self.side.sentence or fault.side_evidence,
        )

"""The code that a repro.py runs. It checks a failing subgraph in the same way as the run that found it."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ...core.compare.probe import Probe, Prober, Rules
from ...core.compare.tensors import Tolerance
from ...core.errors import CannotJudge
from ...core.graphs.subgraphs import Extractor
from ...core.masking import evident_secrets
from ...core.pipelines import Pipeline
from ...wire.capture_files import VERSION, read_calls, read_graph
from ..processes.subgraph_runner import Setup, WorkerSubgraphRunner
from ..processes.worker_client import Deadlines
from ..processes.worker_pool import WorkerPool, open_pool

SETTINGS = "case.json"
# This subfolder holds one folder of reproducer data for each other place at which the fault occurred.
OTHER_PLACES = "other_places"
# The exit statuses that `git bisect run` expects.
EXIT_STATUS = {"good": 0, "bad": 1, "unusable": 125}


@dataclass(frozen=True)
class Reproduction:
    nodes: tuple[int, ...]
    setup: Setup
    candidate: Pipeline
    rules: Rules

    def write(self, folder: Path) -> None:
        """Write the settings, without those variables of the config that hold a secret."""
        setup = replace(self.setup, baseline=_without_secrets(self.setup.baseline))
        public = replace(self, setup=setup, candidate=_without_secrets(self.candidate))
        (folder / SETTINGS).write_text(json.dumps({"version": VERSION, **asdict(public)}, indent=1))

    @classmethod
    def read(cls, folder: Path) -> Reproduction:
        """Read the settings in a folder. Raise CannotJudge if their format version differs."""
        data = json.loads((folder / SETTINGS).read_text())
        if data["version"] != VERSION:
            raise CannotJudge(f"{folder} was written by another version of cinn-diff; run its own repro.py.")
        setup = data["setup"]
        rules = data["rules"]
        rules["tolerances"] = {dtype: Tolerance(**bounds) for dtype, bounds in rules["tolerances"].items()}
        # Whether integers are exact is no longer a setting.
        rules.pop("exact_integers", None)
        return cls(
            tuple(data["nodes"]),
            Setup(_pipeline(setup["baseline"]), setup["device"], Deadlines(**setup["deadlines"])),
            _pipeline(data["candidate"]),
            Rules(**rules),
        )


def _without_secrets(pipeline: Pipeline) -> Pipeline:
    return replace(pipeline, env=tuple(pair for pair in pipeline.env if not evident_secrets(*pair)))


def _pipeline(data: dict[str, Any]) -> Pipeline:
    """Rebuild a Pipeline from its JSON form."""
    return Pipeline(
        data["name"], tuple(data["passes"]), tuple(data["without"]), tuple(map(tuple, data["env"]))
    )


def reproduce(folder: Path) -> int:
    """Run the fault in `folder` on this Paddle, print the result, and return the exit status."""
    with open_pool(sys.executable) as pool:
        heading, probe = probe_fault(folder, pool)
    print(heading)
    print(_explain(probe))
    return EXIT_STATUS[probe.outcome]


def probe_fault(folder: Path, pool: WorkerPool) -> tuple[str, Probe]:
    """Probe each saved place of a fault. Return the worst result, with a line that says what ran."""
    results = []
    for place in (folder, *sorted(folder.glob(f"{OTHER_PLACES}/*"))):
        heading, probe = _probe_subgraph(place, pool)
        if probe.outcome == "bad":
            return heading, probe
        results.append((heading, probe))
    return min(results, key=lambda result: result[1].outcome == "good")


def _probe_subgraph(folder: Path, pool: WorkerPool) -> tuple[str, Probe]:
    """Run the subgraph saved in a folder on both sides. Return a heading and the result."""
    reproduction = Reproduction.read(folder)
    (call,) = (call for call in read_calls(folder) if call.folder == folder)
    extractor = Extractor(read_graph(folder), call.training)
    pool.worker("baseline", reproduction.setup.baseline, reproduction.setup.device).start()
    pool.worker("candidate", reproduction.candidate, reproduction.setup.device).start()
    runner = WorkerSubgraphRunner(pool, reproduction.setup, extractor, call)
    if call.second:
        runner = WorkerSubgraphRunner(pool, reproduction.setup, extractor, call.second, first_set=runner)
    probe = Prober(runner, extractor, reproduction.candidate, reproduction.rules).probe(reproduction.nodes)
    ops = " -> ".join(extractor.graph.ops[node].name for node in reproduction.nodes)
    return f"{ops}: {reproduction.setup.baseline.name} against {reproduction.candidate.name}", probe


def _explain(probe: Probe) -> str:
    """Return the text that a reproducer prints about its result."""
    if probe.outcome == "good":
        return "The two sides agree."
    if mismatch := probe.mismatch:
        if mismatch.detail:
            return f"{mismatch.tensor} differs: {mismatch.detail}"
        worst = (
            f"  {element.index}: baseline {element.baseline}, candidate {element.candidate}"
            for element in mismatch.worst
        )
        return "\n".join(
            [f"{mismatch.tensor}: {mismatch.differing} of {mismatch.total} values differ", *worst]
        )
    lead = "The candidate fails" if probe.outcome == "bad" else "The fault could not be checked"
    return f"{probe.failure.log}\n{lead}: {probe.failure.message}".strip() if probe.failure else f"{lead}."

"""`cinn-diff nightly`: update the tracking issue of the nightly run."""

from __future__ import annotations

import sys

import click

from ..core.errors import CannotJudge
from ..core.results import EXIT_STATUS
from ..github.commit.scope import branch_ref
from ..github.events import actions
from ..github.measure.planning import ExplorationPlan
from ..github.nightly import night_issue
from ..github.rest.retry import retrying
from .steps import config_option

MAX_SEED = 2**31


@click.command()
@config_option
@click.option("--recall", is_flag=True, help="Only output tonight's seed, and the graphs to run again.")
def nightly(config_path: str, recall: bool) -> None:
    """Bring the tracking issue up to date with what this run measured.

    Exits with 0 once that is done, whatever the run found, and with 2 if a part of the run has no verdict.
    """
    api = actions.connect()
    attempt = actions.run_key()
    default = retrying(api.default_branch)
    if actions.variable("GITHUB_REF") != branch_ref(default):
        raise CannotJudge(f"The tracking issue follows {default}. Start the nightly workflow on that branch.")
    if recall:
        _, state = retrying(lambda: night_issue.recall(api))
        graphs = [fault.graph for fault in state.faults if fault.key.part == "explore" and fault.graph]
        exploration = ExplorationPlan(seed=attempt[0] % MAX_SEED, again=tuple(dict.fromkeys(graphs)))
        actions.set_outputs({"exploration": exploration.model_dump_json()})
        click.echo(
            f"This night runs again the {len(exploration.again)} generated graph(s) that failed before, "
            f"and then new graphs from seed {exploration.seed}."
        )
        return
    url = f"{actions.variable('GITHUB_SERVER_URL')}/{api.repository}"
    night = night_issue.Night(actions.variable("GITHUB_SHA"), attempt, url, actions.page_upload())
    text, complete = retrying(lambda: night_issue.publish_night(api, config_path, night))
    actions.add_summary(text)
    warning = "" if complete else " A part of the run has no verdict. The issue says why."
    click.echo(f"The tracking issue is up to date.{warning}")
    sys.exit(EXIT_STATUS["pass" if complete else "error"])

"""Checks that a repository's default branch and settings let the bot do its job. It only reads."""

from __future__ import annotations

import posixpath
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from ...core.errors import CannotJudge
from ...core.pipelines import CINN
from ...formats.config import Config
from ...formats.github_settings import Automerge
from ..commit.relevance import release_suite
from ..commit.scope import branch_ref, read_config
from ..measure.planning import unserved_runs
from ..rest.api import Api
from ..rest.client import unless_missing
from ..rest.facts import CONTEXT, MEASURE_WORKFLOW, PUBLISH_WORKFLOW
from ..rest.retry import retrying
from . import workflow_files
from .repository_settings import NotVisible, RepositorySettings, if_visible
from .workflow_files import Choices

APP_VARIABLE = "CINN_DIFF_APP_CLIENT_ID"
APP_SECRET = "CINN_DIFF_APP_PRIVATE_KEY"
APP_ACTION = "actions/create-github-app-token"
MAX_RUNS_READ = 10

Grade = Literal["ok", "warn", "FAIL", "?"]
Result = tuple[Grade, str]


@dataclass(frozen=True)
class RepositoryFinding:
    grade: Grade
    subject: str
    detail: str


class RepositoryCheck:
    def __init__(self, api_url: str, repository: str, token: str | None) -> None:
        self._api = Api(api_url, repository, token)
        self._settings = RepositorySettings(api_url, repository, token)
        branch = retrying(lambda: unless_missing(self._api.default_branch))
        if branch is None:
            raise CannotJudge(
                f"GitHub shows this token no repository {repository}. Check the name and GH_TOKEN."
            )
        self._branch = branch

    def findings(self, config_path: str | None) -> Iterator[RepositoryFinding]:
        """Run every check, and yield its findings. `config_path` overrides the path in the workflows."""
        checks: dict[str, Callable[[], list[Result]]] = {
            "config": lambda: self._check_config(config_path),
            "wheel": lambda: self._check_wheel(config_path),
            "base": lambda: self._check_base(config_path),
            "merge queue": lambda: self._check_merge_queue(config_path),
            "workflows": lambda: self._check_workflows(config_path),
            "enabled": self._check_enabled,
            "label": lambda: self._check_label(config_path),
            "required check": self._check_required,
            "App": self._check_app,
        }
        for subject, check in checks.items():
            try:
                results = retrying(check)
            except NotVisible as permission:
                results = [("?", f"this token cannot see it. Give GH_TOKEN read access to {permission}.")]
            except CannotJudge as problem:
                results = [("FAIL", str(problem))]
            yield from (RepositoryFinding(grade, subject, detail) for grade, detail in results)

    def _text(self, path: str) -> str | None:
        """Return the text of a file on the default branch, or None if the file does not exist."""
        data = if_visible("Contents", lambda: self._api.file(path, branch_ref(self._branch)))
        return None if data is None else data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")

    def _choices(self, config_path: str | None) -> Choices:
        """Return the `init` options that the measure workflow records, or the defaults.

        `config_path` replaces the recorded path of the config.
        """
        measure = self._text(f"{workflow_files.FOLDER}/{MEASURE_WORKFLOW}")
        choices = workflow_files.recorded_choices(measure) if measure else Choices()
        return choices.model_copy(update={"config": config_path}) if config_path else choices

    def _config(self, path: str) -> Config:
        """Return the config on the default branch. Raise CannotJudge if it is missing or invalid."""
        found = if_visible("Contents", lambda: read_config(self._api, path, branch_ref(self._branch)))
        if found.config is None:
            advice = "Commit it, or name it with `cinn-diff init --update --config PATH`."
            raise CannotJudge(found.problem or f"{self._branch} has no {path}. {advice}")
        return found.config

    def _usable_config(self, config_path: str | None) -> Config | None:
        """Return None for a missing or broken config, which the check of the config reports."""
        try:
            return self._config(self._choices(config_path).config)
        except CannotJudge:
            return None

    def _check_config(self, config_path: str | None) -> list[Result]:
        """Check that the config is valid, tests CINN, and says where Paddle comes from."""
        path = self._choices(config_path).config
        config = self._config(path)
        if config.release.config:
            self._config(release_suite(config, path))
        candidates = dict.fromkeys(model.candidate for model in config.models)
        results: list[Result] = [
            ("ok", f"{path} has {len(config.models)} model(s), on {', '.join(candidates)}")
        ]
        if CINN.name not in candidates:
            results.append(("warn", "no model tests CINN. Write `candidate: cinn`."))
        if config.paddle.requirement:
            results.append(self._check_requirement(config.paddle.requirement))
        elif not (config.paddle.wheel or config.paddle.build or config.paddle.artifact):
            advice = "Set paddle.wheel, paddle.build or paddle.artifact."
            results.append(
                ("warn", f"a run counts only if the runner's Paddle was built from its commit. {advice}")
            )
        return results

    def _check_requirement(self, requirement: str) -> Result:
        """Fail if the repository holds Paddle's source, which a pinned Paddle would leave untested."""
        if self._text(workflow_files.PADDLE_SOURCE_FILE) is None:
            return "ok", f"every run uses {requirement}"
        advice = "Replace it with paddle.wheel, paddle.build or paddle.artifact."
        return "FAIL", f"this is Paddle's source, but paddle.requirement tests only {requirement}. {advice}"

    def _check_wheel(self, config_path: str | None) -> list[Result]:
        """Report each kind of run that has no wheel: as a failure if it is in use, or else as a warning."""
        choices = self._choices(config_path)
        config = self._usable_config(config_path)
        unserved = unserved_runs(config) if config else {}
        in_use = {
            "merge queue": bool(unserved) and self._settings.merge_queue_minutes(self._branch) is not None,
            "release": choices.release_tags,
            "nightly": choices.nightly,
        }
        return [("FAIL" if in_use[kind] else "warn", problem) for kind, problem in unserved.items()]

    def _check_base(self, config_path: str | None) -> list[Result]:
        """Fail if a model sets `excuse_base_faults`, but the config names no base Paddle."""
        config = self._usable_config(config_path)
        # A pull request cannot change a pinned Paddle, so no op is swept for it.
        if config is None or config.paddle.base or config.paddle.requirement:
            return []
        models_needing_base = [model.name for model in config.models if model.excuse_base_faults]
        if not models_needing_base:
            return []
        problem = (
            f"`{models_needing_base[0]}` sets excuse_base_faults, but there is no base, "
            "so Paddle's own faults will fail harmless pull requests. Set paddle.base."
        )
        return [("FAIL", problem)]

    def _check_merge_queue(self, config_path: str | None) -> list[Result]:
        """Warn of a queue that gives up before a group's Paddle can be built and measured."""
        config = self._usable_config(config_path)
        if config is None or not (config.paddle.build or config.paddle.artifact):
            return []
        minutes = self._settings.merge_queue_minutes(self._branch)
        if minutes is None or minutes > config.paddle.wait_minutes:
            return []
        problem = (
            f"it counts a check as failed after {minutes} minutes, and a group's wheel alone may take "
            f"{config.paddle.wait_minutes:g} (paddle.wait_minutes). Raise the queue's status check timeout, "
            "or lower that key if your build is faster."
        )
        return [("warn", problem)]

    def _check_workflows(self, config_path: str | None) -> list[Result]:
        """Check that every workflow is on the default branch, reads the right config and is up to date."""
        choices = self._choices(config_path)
        if choices.source is None:
            advice = "Run `cinn-diff init --source OWNER/REPO@COMMIT`, and merge its files."
            return [("FAIL", f"{self._branch} has no {MEASURE_WORKFLOW}. {advice}")]
        results: list[Result] = [("FAIL", choices.container_problem)] if choices.container_problem else []
        for path, wanted in workflow_files.render_workflows(choices).items():
            text = self._text(path)
            name = posixpath.basename(path)
            if text is None:
                results.append(("FAIL", f"{name} is missing. Run `cinn-diff init --update`."))
            elif workflow_files.config_named_by(text) not in (None, choices.config):
                results.append(
                    ("FAIL", f"{name} does not read {choices.config}. Run `cinn-diff init --update`.")
                )
            elif text != wanted:
                advice = "`cinn-diff init --update --dry-run` shows the differences."
                results.append(("warn", f"{name} differs from what this cinn-diff writes. {advice}"))
        return results or [("ok", f"all are on {self._branch}, and up to date")]

    def _check_enabled(self) -> list[Result]:
        """Check that no workflow is disabled.

        GitHub disables scheduled workflows in a fork, and after 60 days without activity.
        """
        names = [f"cinn-diff-{name}.yml" for name in workflow_files.NAMES]
        states = {name: self._settings.workflow_state(name) for name in names}
        results: list[Result] = [
            ("FAIL", f"{name} is {state}. Run `gh workflow enable {name}`.")
            for name, state in states.items()
            if state not in (None, "active", "deleted")
        ]
        return results or [("ok", "no workflow is disabled")]

    def _check_label(self, config_path: str | None) -> list[Result]:
        """Check that the automerge label exists in the repository."""
        config = self._usable_config(config_path)
        label = (config.automerge if config else Automerge()).label
        if self._settings.has_label(label):
            return [("ok", f"{label} exists")]
        return [("FAIL", f"there is no label {label}. Run `{shlex.join(['gh', 'label', 'create', label])}`.")]

    def _check_required(self) -> list[Result]:
        """Check that a ruleset or branch protection requires the `cinn-diff` status before a merge."""
        for read in (self._settings.ruleset_checks, self._settings.protected_checks):
            if CONTEXT in (name.lower() for name in read(self._branch)):
                return [("ok", f"{self._branch} requires {CONTEXT}")]
        advice = f"Under Settings, Rules, add the required status check `{CONTEXT}`."
        return [("FAIL", f"nothing stops a failing pull request from merging into {self._branch}. {advice}")]

    def _check_app(self) -> list[Result]:
        """Check that the GitHub App is either not set up, or fully set up with a key that has not failed."""
        has_id = self._settings.has_setting("variables", APP_VARIABLE)
        has_key = self._settings.has_setting("secrets", APP_SECRET)
        if has_id and has_key:
            return [if_visible("Actions", self._check_app_key)]
        if has_id or has_key:
            lacking = f"secret {APP_SECRET}" if has_id else f"variable {APP_VARIABLE}"
            return [("FAIL", f"it is half set up. Set the {lacking}.")]
        advice = f"To use an App, set {APP_VARIABLE} and {APP_SECRET}"
        return [("ok", f"there is none, so the label triggers no workflow. {advice}")]

    def _check_app_key(self) -> Result:
        """Check the App's key by the newest run that used it, because no token can read a secret."""
        ended = [run for run in self._api.newest_runs(PUBLISH_WORKFLOW) if run.finished and not run.skipped]
        for run in ended[:MAX_RUNS_READ]:
            steps = self._api.step_conclusions(run.id)
            minted = {conclusion for name, conclusion in steps.items() if f"Run {APP_ACTION}" in name}
            # GitHub lists a failed `continue-on-error` step as a success. The warning step after it runs only
            # if it failed.
            if steps.get(workflow_files.APP_FAILED_STEP) == "success":
                advice = f"Renew {APP_SECRET}, and check {APP_VARIABLE} and the App's installation."
                return "FAIL", f"its key gave no token in {run.url}. {advice}"
            if "success" in minted:
                return "ok", "its key gave a token in the last run that used it"
        return "ok", "its variable and secret are set. Only a run can show that the key works"

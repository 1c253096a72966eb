"""The config keys that control the GitHub bot, and not the measurement."""

from __future__ import annotations

import hashlib
import re
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from ..changes.areas import PADDLE_COMPILER_PATHS
from .settings import Bound, Positive, Section

NO_WORKFLOW = "none"
PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


def _check_placeholders(pattern: str | None, allowed: tuple[str, ...], one_of: tuple[str, ...] = ()) -> None:
    if pattern is None:
        return
    used = set(PLACEHOLDER.findall(pattern))
    if unknown := sorted(used - set(allowed)):
        choices = ", ".join(f"{{{name}}}" for name in allowed)
        raise ValueError(f"{{{unknown[0]}}} is not a placeholder here; use {choices}")
    if one_of and not used.intersection(one_of):
        raise ValueError(
            f"put {{{one_of[0]}}} in the URL, or every commit would be tested with the same wheel"
        )


def _check_url(url: str | None) -> None:
    if url is not None and not re.fullmatch(r"https?://\S+\.whl(\?\S*)?", url):
        raise ValueError("write the http(s) URL of a .whl file")


class Automerge(Section):
    label: Annotated[str, Field(min_length=1, max_length=50)] = "automerge"
    # Under remove-only, people add the label and the bot only takes it away.
    mode: Literal["grant", "remove-only"] = "grant"
    allow_known_failures: bool = False
    # Allow only the known failures that are in rows of cases and that the base has too.
    allow_base_faults: bool = False
    # Further files that the models depend on. They count as model files.
    protected: list[str] = []


class PaddleSource(Section):
    """Where the Paddle under test comes from. With none of the first four keys, it is the runner's own."""

    wheel: str | None = None
    # A shell command that leaves one wheel in $WHEEL_DIR.
    build: str | None = None
    # The name of an artifact that another workflow uploads for the same commit.
    artifact: str | None = None
    # A released Paddle, as `name==version`. It is the same for every commit.
    requirement: str | None = None
    # The base branch's Paddle: a wheel URL or a requirement.
    base: str | None = None
    wait_minutes: Annotated[Bound, Field(le=340)] = 180
    # The file of the workflow that builds the wheel, or `none`, and the job in it. If that workflow or job
    # fails, the wait for the wheel ends.
    workflow: str | None = None
    job: str | None = None
    python: str | None = None
    index: str | None = None
    requirements: list[str] = []

    @field_validator("wheel")
    @classmethod
    def _wheel_names_the_commit(cls, url: str | None) -> str | None:
        _check_url(url)
        _check_placeholders(url, ("pr", "sha"), one_of=("sha",))
        return url

    @field_validator("requirement")
    @classmethod
    def _one_release(cls, requirement: str | None) -> str | None:
        if requirement is not None and not re.fullmatch(r"\w[\w.-]* *== *\d[\w.+!]*", requirement, re.ASCII):
            raise ValueError("name one release, such as paddlepaddle==3.3.1")
        return requirement

    @field_validator("base")
    @classmethod
    def _base_placeholders(cls, pattern: str | None) -> str | None:
        _check_placeholders(pattern, ("base_sha", "base_branch"))
        return pattern

    @model_validator(mode="after")
    def _one_source(self) -> PaddleSource:
        if self.build and self.artifact:
            raise ValueError("set either build or artifact, not both")
        if self.requirement and (self.wheel or self.build or self.artifact):
            raise ValueError("remove `requirement`, which would replace each commit's own Paddle")
        if self.job and self.workflow in (None, NO_WORKFLOW):
            raise ValueError("`job` needs `workflow`, the name of the file that holds the job")
        return self


class Release(Section):
    # The release suite, when it is not this file's own models.
    config: str | None = None
    wheel: str | None = None
    # The previous release's Paddle: a wheel URL or a requirement.
    previous: str | None = None

    @field_validator("wheel")
    @classmethod
    def _wheel_names_the_release(cls, url: str | None) -> str | None:
        _check_url(url)
        _check_placeholders(url, ("tag", "version", "sha"), one_of=("version", "tag", "sha"))
        return url


class Nightly(Section):
    # How long `explore` runs. A step is stopped after five and a half hours.
    minutes: Annotated[Positive, Field(le=300)] = 60
    # The wheel of a commit on the default branch.
    wheel: str | None = None
    # For the tracking issue. GitHub allows 10 assignees.
    labels: list[Annotated[str, Field(min_length=1, max_length=50)]] = []
    assignees: Annotated[list[Annotated[str, Field(pattern=r"^[\w-]+$")]], Field(max_length=10)] = []

    @field_validator("wheel")
    @classmethod
    def _wheel_names_the_commit(cls, url: str | None) -> str | None:
        _check_url(url)
        _check_placeholders(url, ("sha",), one_of=("sha",))
        return url


class GitHubSettings(Section):
    paths: Annotated[list[str], Field(min_length=1)] = PADDLE_COMPILER_PATHS
    # A folder whose templates replace the bundled ones of the same name.
    templates: str | None = None
    automerge: Automerge = Automerge()
    paddle: PaddleSource = PaddleSource()
    release: Release = Release()
    nightly: Nightly = Nightly()
    # The number of jobs in the Actions matrix, and the number of models that each job measures at once.
    shards: Annotated[int, Field(ge=1, le=256)] = 1
    jobs: Annotated[int, Field(ge=1)] | None = None

    @field_validator("paths", mode="before")
    @classmethod
    def _one_path(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @property
    def source_digest(self) -> str:
        """Return a hash of the keys that say where the Paddle under test comes from."""
        places = (self.paddle.wheel, self.paddle.build, self.paddle.artifact, self.release.wheel)
        # Older stored results hold the digest of these four keys alone, so later keys count only if they are
        # set.
        further = tuple(filter(None, (self.nightly.wheel, self.paddle.requirement)))
        return hashlib.sha256(repr(places + further).encode()).hexdigest()[:16]

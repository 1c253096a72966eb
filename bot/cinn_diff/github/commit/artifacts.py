"""Reads the artifacts that a measure run uploaded.

Anyone can craft an artifact, so nothing is unpacked to disk, and every read has a size limit.
"""

from __future__ import annotations

import io
import re
import zipfile
import zlib

import requests

from ...core.errors import CannotJudge
from ...core.results import Results
from ...formats.results_file import MAX_BYTES, parse_results
from ..rest import client
from ..rest.api import Api
from ..rest.facts import Artifact

PROBLEM_FILE = "problem.txt"
MAX_PROBLEM_BYTES = 4000

# The prefixes of artifact names: for a suite, and for the generated graphs of a nightly run.
SUITE_PREFIX = "cinn-diff"
EXPLORE_PREFIX = "cinn-diff-explore"


class NothingUploaded(CannotJudge):
    def __init__(self) -> None:
        super().__init__("No results were uploaded, or they have expired.")


def report_artifact(attempt: int, prefix: str = SUITE_PREFIX) -> str:
    """Return the name of the artifact with the logs and reproducers, which people download."""
    return f"{prefix}-{attempt}"


def last_measuring_attempt(api: Api, run_id: int, attempt: int, prefix: str = SUITE_PREFIX) -> int:
    """Return the newest attempt, up to `attempt`, that uploaded results, a shard or a problem.

    "Re-run failed jobs" raises the attempt number, even if it repeats no job that measures.
    """
    pattern = re.compile(rf"{prefix}-(?:results|problem|shard)-(\d+)")
    matches = (pattern.match(artifact.name) for artifact in api.artifacts(run_id))
    return max((int(match[1]) for match in matches if match and int(match[1]) <= attempt), default=attempt)


def fetch_results(api: Api, run_id: int, attempt: int, prefix: str = SUITE_PREFIX) -> Results:
    """Download and validate the results of an attempt.

    If the run uploaded a problem instead, raise CannotJudge with that text, which is untrusted.
    """
    artifacts = api.artifacts(run_id)
    for artifact in artifacts:
        if artifact.name == f"{prefix}-results-{attempt}":
            return parse_results(_read_member(api, artifact, "results.json", MAX_BYTES + 1))
    for artifact in artifacts:
        if artifact.name.startswith(f"{prefix}-problem-{attempt}-"):
            raise CannotJudge(
                _read_member(api, artifact, PROBLEM_FILE, MAX_PROBLEM_BYTES).decode(errors="replace")
            )
    raise NothingUploaded


def _read_member(api: Api, artifact: Artifact, name: str, limit: int) -> bytes:
    """Download an artifact, and return at most `limit` bytes of its file `name`."""
    too_large = CannotJudge(f"The artifact is larger than {MAX_BYTES // 2**20} MiB, so it was not read.")
    if artifact.size > MAX_BYTES:
        raise too_large
    archive = io.BytesIO()
    url = api.artifact_url(artifact)
    if url is None:
        raise NothingUploaded
    with requests.get(url, stream=True, timeout=client.TIMEOUT_SECONDS) as response:
        if response.status_code == 404:
            raise NothingUploaded
        response.raise_for_status()
        for chunk in response.iter_content(2**20):
            archive.write(chunk)
            if archive.tell() > MAX_BYTES:
                raise too_large
    try:
        with zipfile.ZipFile(archive) as files:
            # zipfile limits how much one read unpacks only for these two compression methods.
            if files.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise zipfile.BadZipFile
            with files.open(name) as member:
                return member.read(limit)
    except (zipfile.BadZipFile, KeyError, RuntimeError, ValueError, EOFError, zlib.error) as problem:
        raise CannotJudge(f"The artifact is not a zip file that holds {name}.") from problem

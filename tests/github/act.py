"""Plays GitHub Actions for a World: runs the workflow files that `init` writes, under act.

act does not chain workflows and ignores `permissions:`, so this starts each one itself, with a token that has
the permissions that its file asks for. The checkout, the artifact actions, setup-uv and the App token action
are stand-ins; action.yml and every `run:` step are real.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import yaml
from click.testing import CliRunner

from cinn_diff.cli.main import main
from tests.github import payloads
from tests.github.hub import BASE, MEASURE, RECONCILE, REPOSITORY
from tests.github.models import write_files
from tests.github.tools import offline_uv, python_tool, source_copy, tool

SOURCE = "paddle/cinn-diff@" + "5" * 40
UNLISTED_RUNS = 1_000_000
STANDINS = Path(__file__).parent / "standins"


class Actions:
    def __init__(self, world, enter, source=SOURCE, init_options=()):
        self.world = world
        self.hub = world.hub
        self.folder = world.folder
        self._enter = enter
        self.options = []
        # The steps use the base Python of this virtual environment.
        self._path = [str(Path(sys.base_prefix, "bin")), "/usr/bin", "/bin"]
        self.store = self.folder / "artifacts"
        self._source = source_copy(self.folder / "cinn-diff")
        CliRunner().invoke(main, ["init", str(self.folder / "init"), "--source", source, *init_options])
        paths = (self.folder / "init/.github/workflows").iterdir()
        self._workflows = {path.name: path.read_text() for path in paths}
        # Workflows that use a copy of the action inside the repository get today's there.
        if inside := re.search(r"- uses: (\./\S*)", self._workflows[MEASURE]):
            files = [path for path in self._source.rglob("*") if path.is_file()]
            self.hub.commit_to(
                BASE, {str(inside[1] / path.relative_to(self._source)): path.read_bytes() for path in files}
            )
        self.hub.workflows = dict.fromkeys(self._workflows, "active")
        self.hub.commit_to(
            BASE, {f".github/workflows/{name}": text for name, text in self._workflows.items()}
        )
        world.server.intercept = lambda _, serve: (self._collect_artifacts(), serve())[1]
        (self.folder / "bin").mkdir()
        (self.folder / "bin" / "uv").symlink_to(python_tool("uv"))

    def preinstall(self):
        (self.folder / "bin" / "cinn-diff").symlink_to(python_tool("cinn-diff"))
        self._path.insert(0, str(self.folder / "bin"))

    def run(self, run):
        """Run one of the Hub's runs to its end, and return the jobs that started."""
        variables = {"GITHUB_RUN_ID": run.id, "GITHUB_RUN_ATTEMPT": run.attempt, "SHA_REF": run.head}
        if run.event == "schedule":
            variables["GITHUB_REF"] = f"refs/heads/{run.branch}"
        succeeded, jobs = self._act(run.workflow, run.event, run.payload, run.head, variables)
        self.hub.end_run(run, "failure" if not succeeded else "success" if jobs else "skipped")
        return jobs

    def publish(self):
        """Deliver only the last event that is due, as when GitHub drops the jobs that wait before it."""
        event = payloads.workflow_run_event(self.world.server.url, *self.hub.outbox[-1])
        self.hub.outbox.clear()
        return self._on_default_branch("cinn-diff-publish.yml", "workflow_run", event)

    def reconcile(self, inputs=None, fork=False):
        name, event = ("workflow_dispatch", {"inputs": inputs}) if inputs else ("schedule", {})
        return self._on_default_branch(RECONCILE, name, event | {"repository": {"fork": fork}})

    def say(self, pull, user, text):
        comment = self.hub.add_comment(pull, user, text)
        self._on_default_branch(
            "cinn-diff-command.yml", "issue_comment", payloads.comment_event(pull.number, comment)
        )
        return comment

    def _on_default_branch(self, workflow, name, event):
        # The hub knows only the runs that the bot reads, so this id is none of those.
        variables = {"GITHUB_RUN_ID": UNLISTED_RUNS + self.hub.tick()}
        succeeded, jobs = self._act(workflow, name, event, self.hub.branches[BASE], variables)
        assert succeeded, self.log
        return jobs

    def _act(self, workflow, name, event, sha, variables):
        scratch = self.folder / f"act-{self.hub.tick()}"
        checkout = write_files(scratch / "checkout", self.hub.commits[sha].files)
        write_files(scratch, {"event.json": json.dumps(event)})
        server = self.world.server
        variables |= offline_uv(self.folder) | {
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_API_URL": server.api_url,
            "GITHUB_SERVER_URL": server.url,
            "ARTIFACT_STORE": self.store,
            "UV_FOLDER": self.folder / "bin",
        }
        command = [*self._enter, tool("act"), name, "-C", checkout, "-W", f".github/workflows/{workflow}"]
        command += [
            "-e",
            scratch / "event.json",
            "-s",
            f"GITHUB_TOKEN={server.token(self._permissions(workflow))}",
        ]
        command += ["-P", "self-hosted=-self-hosted", "-P", "ubuntu-latest=-self-hosted", "--json"]
        command += ["--container-daemon-socket", "-", "--no-cache-server", "--action-offline-mode"]
        command += [f"--env={key}={value}" for key, value in variables.items()]
        command += [f"--local-repository={uses}={folder}" for uses, folder in self._local_actions().items()]
        # Host variables leak into the steps, so there are only these.
        host = {
            "PATH": ":".join(self._path),
            "HOME": str(scratch),
            "ACT_DISABLE_VERSION_CHECK": "1",
            "DOCKER_HOST": f"unix://{scratch}/none.sock",
        }
        done = subprocess.run(
            command + self.options, env=host, capture_output=True, text=True, timeout=400, check=False
        )
        lines = [
            json.loads(line) for line in (done.stdout + done.stderr).splitlines() if line.startswith("{")
        ]
        lines = [
            line for line in lines if not re.search("inside a git repository|unable to get git", line["msg"])
        ]
        self.log = "\n".join(f"[{line.get('jobID')}] {line['msg'].rstrip()}" for line in lines) or done.stderr
        print(self.log)
        self._collect_artifacts()
        return done.returncode == 0, {line["jobID"] for line in lines if line.get("stepID")}

    def _permissions(self, workflow):
        jobs = yaml.safe_load(self._workflows[workflow])["jobs"].values()
        asked = [pair for job in jobs for pair in job.get("permissions", {}).items()]
        return dict(sorted(asked, key=lambda pair: pair[1] == "write"))

    def _local_actions(self):
        texts = "".join(self._workflows.values()) + (self._source / "action.yml").read_text()
        used = re.findall(r"uses: ([\w-]+/([\w-]+)@\w+)", texts)
        return {uses: self._source for uses, name in used if name == "cinn-diff"} | {
            uses: STANDINS / name for uses, name in used if (STANDINS / name).is_dir()
        }

    def _collect_artifacts(self):
        for folder in self.store.glob("*/*"):
            run = self.hub.runs.get(int(folder.parent.name))
            if run and folder.name not in run.artifacts:
                files = {
                    str(path.relative_to(folder)): path.read_bytes()
                    for path in folder.rglob("*")
                    if path.is_file()
                }
                self.hub.upload(run, folder.name, files)

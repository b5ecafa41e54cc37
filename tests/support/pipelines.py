"""Plays a pipeline file on this machine: every job in a checkout of its own, with its variables.

The commands are the file's. What stands in is the service around them (artifacts and caches are
folders) and the installing of packages, which is only noted.
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

import yaml

from shardctl.durations.backends import open_store
from shardctl.durations.store.dumping import dump_store
from shardctl.durations.store.location import parse_location
from support.project import BIN

ROOT = Path(__file__).resolve().parents[2]

_PYTHON = f"""#!/bin/sh
case "$1 $2" in
  "-m pip") [ "$3" = list ] || echo "$*" >>"$SERVICE/installs" ;;
  "-m venv") for folder; do :; done; mkdir -p "$folder/bin" && : >"$folder/bin/activate" ;;
  *) exec "{sys.executable}" "$@" ;;
esac
"""


@dataclass
class Build:
    """One run of a pipeline. Playing it again re-runs the jobs that did not succeed."""

    id: str
    branch: str
    lost: set = field(default_factory=set)
    """The shards whose machine dies, and uploads nothing."""
    cancelled: set = field(default_factory=set)
    """The shards whose job somebody cancels."""
    queued: set = field(default_factory=set)
    """The jobs that have not got a machine yet. Play the build again without them to go on."""
    event: str = ""
    """What started it, if that is not a push or, on GitHub, a pull request."""
    has_merge_request: bool = False
    """On GitLab, whether one is open for the branch that was pushed."""
    attempt: int = 0
    passed: dict = field(default_factory=dict)
    """By job, and shard or 0."""
    outputs: dict = field(default_factory=dict)
    log: str = ""
    gate_log: str = ""

    @property
    def green(self):
        """By the merge job alone, which must not need the other jobs to make a build red."""
        return [passed for (job, _), passed in self.passed.items() if "merge" in job] == [True]


class Player:
    def __init__(self, project, path):
        self.project = project
        self.pipeline = yaml.safe_load(path.read_text())
        self.service = project.aside / "service"
        self.saved = self.service / "saved"
        self.saved.mkdir(parents=True)
        self.build = self.checkout = None
        self.unreachable = set()
        """The kinds of cached file, such as "store", whose restore meets a server's error."""
        self._jobs = 0
        self.add_command("python", _PYTHON)
        self.add_command("python3", _PYTHON)

    def add_command(self, name, script):
        path = self.service / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(script)
        path.chmod(0o755)

    def play(self, build):
        self.build = build
        build.attempt += 1
        build.log = ""
        self.artifacts.mkdir(parents=True, exist_ok=True)
        self.play_jobs()
        return build

    def play_jobs(self):
        raise NotImplementedError

    @property
    def artifacts(self):
        return self.service / "artifacts" / self.build.id

    def saved_stores(self):
        return {path: path.read_bytes() for path in self.saved.rglob("*durations.json")}

    def newest_saved(self, name):
        """The cached file that the next build would get."""
        (path,) = self.saved.rglob(name)
        return path

    def installs(self):
        return (self.service / "installs").read_text().splitlines()

    def succeeded(self, *jobs):
        return all(
            (passed := [ok for (name, _), ok in self.build.passed.items() if name == job])
            and all(passed)
            for job in jobs
        )

    def job(self, name, shard, body, *arguments):
        """Call `body` in a new checkout, unless the job has succeeded in an earlier attempt."""
        build = self.build
        if build.passed.get((name, shard)) or name in build.queued:
            return
        self._jobs += 1
        self.checkout = self.service / f"machine-{self._jobs}"
        shutil.copytree(self.project.root, self.checkout)
        # Each machine has its own, and all under one path.
        shutil.rmtree(self.service / "tmp", ignore_errors=True)
        (self.service / "tmp").mkdir()
        before = len(build.log)
        build.passed[name, shard] = shard not in build.lost | build.cancelled and body(*arguments)
        if "merge" in name:
            build.gate_log = build.log[before:]

    def shell(self, script, variables, folder="."):
        path = os.pathsep.join(map(str, [self.service / "bin", BIN, os.environ["PATH"]]))
        env = {
            **self.project.env,
            "PYTEST_PLUGINS": ",".join(self.project.plugins),
            "PATH": path,
            "SERVICE": self.service,
            "TMPDIR": self.service / "tmp",
            "TRITON_HOME": self.service / "tmp",
            **variables,
        }
        done = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            cwd=self.checkout / folder,
            env={name: str(value) for name, value in env.items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=200,
        )
        self.build.log += done.stdout
        return done.returncode == 0


def copy_files(source, patterns, target):
    """Copy the files and folders that match, keeping their paths below `source`."""
    for path in (path for pattern in patterns for path in source.glob(pattern)):
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            copy = target / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)


class GitLab(Player):
    def __init__(self, project, path):
        super().__init__(project, path)
        self.pipeline = self._with_includes(self.pipeline)

    def _with_includes(self, settings):
        merged = {}
        for entry in settings.pop("include", []):
            included = yaml.safe_load((self.project.root / entry["local"]).read_text())
            merged |= self._with_includes(included)
        return merged | settings

    def jobs_of(self, build):
        """The jobs of the pipeline that GitLab would make, which are none if it would make none."""
        self.build = build
        jobs = self._jobs_by_name()
        assert {job["stage"] for job in jobs.values()} <= set(self._stages())
        if "workflow" in self.pipeline and self._when(self.pipeline["workflow"]) == "never":
            return {}
        jobs = {name: job for name, job in jobs.items() if self._when(job) != "never"}
        assert all(set(job.get("needs", [])) <= jobs.keys() for job in jobs.values())
        return jobs if {job["stage"] for job in jobs.values()} - {".pre", ".post"} else {}

    def _stages(self):
        return [".pre", *self.pipeline.get("stages", ["build", "test", "deploy"]), ".post"]

    def play_jobs(self):
        jobs = self.jobs_of(self.build)
        earlier = []
        for stage in self._stages():
            in_stage = {name: job for name, job in jobs.items() if job["stage"] == stage}
            for name, job in in_stage.items():
                when, needs = self._when(job), job.get("needs", earlier)
                if when == "always" or (when == "on_success" and self.succeeded(*needs)):
                    for shard in range(1, job["parallel"] + 1) if "parallel" in job else [0]:
                        sources = job.get("dependencies", needs)
                        self.job(name, shard, self._run, name, job, shard, sources)
            earlier += in_stage

    def _jobs_by_name(self):
        jobs = {}
        for name, job in self.pipeline.items():
            if isinstance(job, dict) and "script" in (job := self._extended(job)):
                jobs[name] = {"stage": "test", **self.pipeline.get("default", {}), **job}
        return jobs

    def _extended(self, job):
        bases = job.get("extends", [])
        merged = {}
        for base in [bases] if isinstance(bases, str) else bases:
            merged |= self._extended(self.pipeline[base])
        return merged | job

    def _variables(self):
        source = self.build.event or "push"
        return {
            **self.pipeline.get("variables", {}),
            "CI_PIPELINE_ID": self.build.id,
            "CI_PIPELINE_SOURCE": source,
            "CI_COMMIT_BRANCH": self.build.branch if source == "push" else "",
            "CI_COMMIT_REF_SLUG": self.build.branch,
            "CI_DEFAULT_BRANCH": "main",
            "CI_MERGE_REQUEST_IID": "7" if source == "merge_request_event" else "",
            "CI_OPEN_MERGE_REQUESTS": "team/app!7" if self.build.has_merge_request else "",
        }

    def _when(self, job):
        when = job.get("when", "on_success")
        if "rules" not in job:
            is_left_out = self.build.event == "merge_request_event"
            return "never" if is_left_out and "workflow" not in self.pipeline else when
        for rule in job["rules"]:
            if all(self._holds(term) for term in rule.get("if", "always").split(" && ")):
                return rule.get("when", when)
        return "never"

    def _holds(self, term):
        text = Template(term).substitute(self._variables()).replace('"', "")
        if comparison := re.fullmatch("(.*) ([=!])= (.*)", text):
            return (comparison[1] == comparison[3]) == (comparison[2] == "=")
        return bool(text)

    def _run(self, name, job, shard, sources):
        cache, artifacts = job.get("cache"), job.get("artifacts")
        variables = {**self._variables(), "CI_NODE_TOTAL": job.get("parallel", 1)}
        variables |= {"CI_NODE_INDEX": shard} if shard else {}
        cached = cache and self.saved / Template(cache["key"]).substitute(variables)
        if cache and "pull" in cache["policy"] and "store" not in self.unreachable:
            copy_files(cached, cache["paths"], self.checkout)
        for source in sources:
            for folder in self.artifacts.glob(f"{source}-[0-9]*"):
                copy_files(folder, ["*"], self.checkout)
        passed = self.shell("\n".join(job.get("before_script", []) + job["script"]), variables)
        # Later jobs get only the last attempt's artifacts.
        shutil.rmtree(self.artifacts / f"{name}-{shard}", ignore_errors=True)
        if artifacts and (passed or artifacts.get("when") == "always"):
            copy_files(
                self.checkout, artifacts.get("paths", ()), self.artifacts / f"{name}-{shard}"
            )
        if cache and passed and "push" in cache["policy"]:
            shutil.rmtree(cached, ignore_errors=True)
            copy_files(self.checkout, cache["paths"], cached)
        return passed


_AGENT = """#!/bin/bash
set -e
if [ "$1" = annotate ]; then exec cat; fi
[ "$1 $2 $5" = "artifact download --step" ]
found=
for job in "$ARTIFACTS/$6"-*; do
  [[ $job != *.retried* || $7 == --include-retried-jobs ]] || continue
  while IFS= read -r file; do
    mkdir -p "$4/$(dirname "$file")" && cp "$job/$file" "$4/$file" && found=1
  done < <(cd "$job" && find . -type f -path "./$3")
done
[ -n "$found" ]
"""


class Buildkite(Player):
    def __init__(self, project, path):
        super().__init__(project, path)
        # A folder for the bucket, laid out as one.
        self.bucket = (self.saved / "bucket").as_uri()
        if "SHARDCTL_STORE" in self.pipeline.get("env", {}):
            self.pipeline["env"]["SHARDCTL_STORE"] = self.bucket

    def saved_stores(self):
        bucket = open_store(parse_location(self.bucket))
        return {bucket.location: dump_store(bucket.read())} if bucket.exists() else {}

    def play_jobs(self):
        self.add_command("buildkite-agent", _AGENT)
        for step in self.pipeline["steps"]:
            needs = [step["depends_on"]] if "depends_on" in step else []
            may_follow_failure = step.get("allow_dependency_failure") and not self.build.cancelled
            if self.succeeded(*needs) or may_follow_failure:
                for shard in range(1, step["parallelism"] + 1) if "parallelism" in step else [0]:
                    self.job(step["key"], shard, self._run, step, shard)

    def _run(self, step, shard):
        build = self.build
        variables = {
            **self.pipeline.get("env", {}),
            "ARTIFACTS": self.artifacts,
            "BUILDKITE_BUILD_ID": build.id,
            "BUILDKITE_RETRY_COUNT": build.attempt - 1,
            "BUILDKITE_BRANCH": build.branch,
            "BUILDKITE_PIPELINE_DEFAULT_BRANCH": "main",
            "BUILDKITE_PULL_REQUEST": "false" if build.branch == "main" else "7",
        }
        if shard:
            variables["BUILDKITE_PARALLEL_JOB"] = shard - 1
            variables["BUILDKITE_PARALLEL_JOB_COUNT"] = step["parallelism"]
        folder = self.artifacts / f"{step['key']}-{shard}"
        if folder.exists():
            folder.rename(f"{folder}.retried{build.attempt}")
        # The upload fills in a single "$" before any job exists.
        script = step.get("command") or "\n".join(step["commands"])
        assert "$" not in script.replace("$$", "")
        passed = self.shell(script.replace("$$", "$"), variables)
        copy_files(self.checkout, filter(None, [step.get("artifact_paths")]), folder)
        return passed

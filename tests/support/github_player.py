"""Plays a GitHub workflow, with the reusable workflow and composite actions that it uses."""

import os
import re
import shutil

import yaml

from support.expressions import allows, expand
from support.pipelines import ROOT, Player, copy_files

_OUR_REPOSITORY = "YOUR-ORG/shardctl"
_FORBIDDEN_IN_ARTIFACT_NAMES = re.compile(r'[":<>|*?\r\n\\/]')


class GitHub(Player):
    def __init__(self, project, path):
        super().__init__(project, path)
        self.summary = ""
        """What the last build's steps have written to their job summaries."""
        self._saved_keys = []
        """Oldest first."""

    def play_jobs(self):
        self.summary = ""
        if self._event() in self.pipeline[True]:  # PyYAML reads the key `on` as True.
            self._play_workflow(self.pipeline, {})

    def _play_workflow(self, workflow, given):
        for name, job in workflow["jobs"].items():
            if "uses" in job:
                self._call_workflow(job)
                continue
            needs = job.get("needs", [])
            needs = [needs] if isinstance(needs, str) else needs
            context = {"github": self._github(), "needs": {n: self._need(n) for n in needs}}
            context |= {"env": workflow.get("env", {}), **given}
            if allows(job.get("if"), context, so_far=self.succeeded(*needs)):
                matrix = expand(job.get("strategy", {}), context).get("matrix", {"include": [{}]})
                for row in matrix["include"]:
                    shard = row.get("shard", 0)
                    self.job(name, shard, self._run, name, job, {**context, "matrix": row})

    def _call_workflow(self, job):
        path = job["uses"].partition("@")[0].removeprefix(f"{_OUR_REPOSITORY}/")
        workflow = yaml.safe_load((ROOT / path).read_text())
        declared = workflow[True]["workflow_call"]["inputs"]
        assert job["with"].keys() <= declared.keys()
        inputs = {key: each["default"] for key, each in declared.items()} | expand(job["with"], {})
        self._play_workflow(workflow, {"inputs": inputs, "secrets": job.get("secrets", {})})

    def _event(self):
        return self.build.event or ("push" if self.build.branch == "main" else "pull_request")

    def _github(self):
        return {
            "run_id": self.build.id,
            "run_attempt": self.build.attempt,
            "ref": "refs/heads/main" if self.build.branch == "main" else "refs/pull/7/merge",
            "event_name": self._event(),
            "event": {"repository": {"default_branch": "main"}},
        }

    def _need(self, name):
        result = "success" if self.succeeded(name) else "failure"
        return {"result": result, "outputs": self.build.outputs.get(name, {})}

    def _run(self, name, job, context):
        (self.service / "env").write_text("")
        passed, self.build.outputs[name] = self._steps(job, job.get("outputs", {}), context, "")
        return passed

    def _steps(self, holder, outputs, context, action_path):
        context, passed = {**context, "steps": {}}, True
        for step in holder["steps"]:
            if allows(step.get("if"), context, so_far=passed):
                step = expand(step, context)
                ok, own = (
                    self._use(step, context) if "uses" in step else self._script(step, action_path)
                )
                context["steps"][step.get("id")] = {"outputs": own}
                passed = passed and (ok or step.get("continue-on-error", False))
        return passed, expand(outputs, context)

    def _script(self, step, action_path):
        output, summary = self.service / "output", self.service / "summary"
        output.write_text("")
        summary.write_text("")
        variables = {
            **_read_pairs(self.service / "env"),
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": action_path,
            "GITHUB_ENV": self.service / "env",
            "GITHUB_OUTPUT": output,
            "GITHUB_PATH": os.devnull,
            "GITHUB_RUN_ATTEMPT": self.build.attempt,
            "GITHUB_RUN_ID": self.build.id,
            "GITHUB_STEP_SUMMARY": summary,
            "GITHUB_WORKSPACE": self.checkout,
            "RUNNER_TEMP": self.service / "tmp",
            **step.get("env", {}),
        }
        passed = self.shell(step["run"], variables, step.get("working-directory", "."))
        self.build.log += summary.read_text()
        self.summary += summary.read_text()
        return passed, _read_pairs(output)

    def _use(self, step, context):
        name, given = step["uses"].partition("@")[0], step.get("with", {})
        if name.startswith("actions/"):
            return _BUILT_IN[name](self, given)
        assert name != "$/", "the runner rejects an empty path"
        folder = ROOT if name == _OUR_REPOSITORY else ROOT / name.removeprefix("$/")
        action = yaml.safe_load((folder / "action.yml").read_text())
        inputs = {key: each.get("default") for key, each in action.get("inputs", {}).items()}
        assert given.keys() <= inputs.keys()
        outputs = {key: each["value"] for key, each in action.get("outputs", {}).items()}
        context = {"github": context["github"], "inputs": expand(inputs, context) | given}
        return self._steps(action["runs"], outputs, context, folder)

    # Like any step, each of GitHub's own actions returns whether it passed, and its outputs.

    def _upload(self, given):
        folder = self.artifacts / given["name"]
        if _FORBIDDEN_IN_ARTIFACT_NAMES.search(given["name"]):
            return False, {}
        if folder.exists() and not given.get("overwrite"):
            return False, {}
        shutil.rmtree(folder, ignore_errors=True)
        paths = [self.checkout / line for line in given["path"].splitlines()]
        base = self.checkout / os.path.commonpath(paths).partition("*")[0]
        if given.get("include-hidden-files"):  # All that shardctl writes is in a hidden folder.
            names = ["*" if path == base else str(path.relative_to(base)) for path in paths]
            copy_files(base, names, folder)
        return True, {}

    def _download(self, given):
        folders = list(self.artifacts.glob(given.get("name") or given["pattern"]))
        is_flat = given.get("merge-multiple") or len(folders) == 1
        if is_flat:
            files = [path.relative_to(each) for each in folders for path in each.rglob("*.*")]
            assert len(files) == len(set(files)), "two artifacts would write one file at once"
        for folder in folders:
            below = "" if is_flat else folder.name
            copy_files(folder, ["*"], self.checkout / given["path"] / below)
        return bool(folders) or "name" not in given, {}

    def _restore(self, given):
        if any(given["key"].startswith(f"shardctl-{kind}--") for kind in self.unreachable):
            return True, {}
        for prefix in given["restore-keys"].splitlines():
            for key in reversed(self._saved_keys):
                if key.startswith(prefix) and (self.saved / key).exists():
                    if not given.get("lookup-only"):
                        copy_files(self.saved / key, [given["path"]], self.checkout)
                    return True, {"cache-matched-key": key}
        return True, {}

    def _save(self, given):
        if given["key"] not in self._saved_keys:  # A cache cannot be replaced.
            self._saved_keys.append(given["key"])
            copy_files(self.checkout, [given["path"]], self.saved / given["key"])
        return True, {}

    def newest_saved(self, name):
        folders = [self.saved / key for key in self._saved_keys]
        return [path for folder in folders for path in folder.rglob(name)][-1]


def _read_pairs(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines())


_BUILT_IN = {
    "actions/checkout": lambda *_: (True, {}),
    "actions/setup-python": lambda *_: (True, {}),
    "actions/upload-artifact": GitHub._upload,
    "actions/download-artifact": GitHub._download,
    "actions/cache/restore": GitHub._restore,
    "actions/cache/save": GitHub._save,
}

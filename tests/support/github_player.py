"""Plays a GitHub workflow, and the composite actions that it uses, step by step."""

import os
import shutil

import yaml

from support.expressions import allows, expand
from support.pipelines import ROOT, Player, copy_files


class GitHub(Player):
    def play_jobs(self):
        for name, job in self.pipeline["jobs"].items():
            needs = job.get("needs", [])
            needs = [needs] if isinstance(needs, str) else needs
            context = {"github": self._github(), "needs": {n: self._need(n) for n in needs}}
            context["env"] = self.pipeline.get("env", {})
            if allows(job.get("if"), context, so_far=self.succeeded(*needs)):
                matrix = expand(job.get("strategy", {}), context).get("matrix", {"include": [{}]})
                for row in matrix["include"]:
                    shard = row.get("shard", 0)
                    self.job(name, shard, self._run, name, job, {**context, "matrix": row})

    def _github(self):
        on_main = self.build.branch == "main"
        return {
            "run_id": self.build.id,
            "run_attempt": self.build.attempt,
            "ref": "refs/heads/main" if on_main else "refs/pull/7/merge",
            "event_name": self.build.event or ("push" if on_main else "pull_request"),
            "event": {"repository": {"default_branch": "main"}},
        }

    def _need(self, name):
        result = "success" if self.succeeded(name) else "failure"
        return {"result": result, "outputs": self.build.outputs.get(name, {})}

    def _run(self, name, job, context):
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
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": action_path,
            "GITHUB_OUTPUT": output,
            "GITHUB_PATH": os.devnull,
            "GITHUB_RUN_ATTEMPT": self.build.attempt,
            "GITHUB_RUN_ID": self.build.id,
            "GITHUB_STEP_SUMMARY": summary,
            "GITHUB_WORKSPACE": self.checkout,
            **step.get("env", {}),
        }
        passed = self.shell(step["run"], variables, step.get("working-directory", "."))
        self.build.log += summary.read_text()
        return passed, dict(line.split("=", 1) for line in output.read_text().splitlines())

    def _use(self, step, context):
        name, given = step["uses"].partition("@")[0], step.get("with", {})
        if name.startswith("actions/"):
            return _BUILT_IN[name](self, given) is not False, {}
        folder = ROOT if name == "YOUR-ORG/shardctl" else ROOT / name
        action = yaml.safe_load((folder / "action.yml").read_text())
        inputs = {key: each.get("default") for key, each in action.get("inputs", {}).items()}
        outputs = {key: each["value"] for key, each in action.get("outputs", {}).items()}
        context = {"github": context["github"], "inputs": expand(inputs, context) | given}
        return self._steps(action["runs"], outputs, context, folder)

    def _upload(self, given):
        folder = self.artifacts / given["name"]
        if folder.exists() and not given.get("overwrite"):
            return False
        shutil.rmtree(folder, ignore_errors=True)
        paths = [self.checkout / line for line in given["path"].splitlines()]
        base = self.checkout / os.path.commonpath(paths).partition("*")[0]
        if given.get("include-hidden-files"):  # All that shardctl writes is in a hidden folder.
            names = ["*" if path == base else str(path.relative_to(base)) for path in paths]
            copy_files(base, names, folder)
        return True

    def _download(self, given):
        for folder in self.artifacts.glob(given["pattern"]):
            below = "" if given.get("merge-multiple") else folder.name
            copy_files(folder, ["*"], self.checkout / given["path"] / below)

    def _restore(self, given):
        for prefix in given["restore-keys"].splitlines():
            if saved := sorted(self.saved.glob(f"{prefix}*")):
                copy_files(saved[-1], [given["path"]], self.checkout)
                return

    def _save(self, given):
        copy_files(self.checkout, [given["path"]], self.saved / given["key"])


_BUILT_IN = {
    "actions/checkout": lambda *_: None,
    "actions/setup-python": lambda *_: None,
    "actions/upload-artifact": GitHub._upload,
    "actions/download-artifact": GitHub._download,
    "actions/cache/restore": GitHub._restore,
    "actions/cache/save": GitHub._save,
}

import pytest
import yaml

from shardctl.cli.adopting.init_copy import PLACEHOLDER
from shardctl.cli.adopting.init_gitlab import generate
from shardctl.cli.adopting.init_pipeline import PipelineChoices
from shardctl.cli.adopting.init_project import ProjectLayout
from shardctl.durations.errors import ShardctlError

ENTRY = "- local: .gitlab/shardctl.yml"


def generate_beside(tmp_path, existing, folder="."):
    (tmp_path / ".gitlab-ci.yml").write_bytes(existing.encode())
    choices = PipelineChoices(
        layout=ProjectLayout(tmp_path, tmp_path, tmp_path / folder),
        copy=PLACEHOLDER,
        python="3.12",
        install=[],
        shards=2,
        store=None,
        pytest_arguments=(),
    )
    return generate(choices)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a: !reference [b, c] # é", f"a: !reference [b, c] # é\n\ninclude:\n  {ENTRY}\n"),
        ("spec: {}\n---\na: 1\n", f"spec: {{}}\n---\na: 1\n\ninclude:\n  {ENTRY}\n"),
        ("include:\n- a.yml\nb: 1\n", f"include:\n{ENTRY}\n- a.yml\nb: 1\n"),
        (
            "\ufeffinclude: # é\r\n    - a.yml\r\n",
            f"\ufeffinclude: # é\r\n    {ENTRY}\r\n    - a.yml\r\n",
        ),
    ],
)
def test_an_existing_file_gains_the_include_once_and_keeps_every_line(tmp_path, before, after):
    assert list(generate_beside(tmp_path, before).additions.values()) == [after]
    assert not generate_beside(tmp_path, after).additions


@pytest.mark.parametrize(
    "existing", ["include: a.yml", "include: [a.yml]", "include: &all\n  - a.yml", "a: 1\n...\n"]
)
def test_a_file_whose_lines_would_have_to_change_is_left_to_the_user(tmp_path, existing):
    pipeline = generate_beside(tmp_path, existing)
    assert not pipeline.additions
    assert ENTRY in pipeline.steps[0]


def test_a_file_that_is_no_yaml_is_refused(tmp_path):
    with pytest.raises(ShardctlError, match="is no valid YAML"):
        generate_beside(tmp_path, "a: [")


@pytest.mark.parametrize(
    ("stages", "expected"),
    [("[build, Unit-Tests]", "Unit-Tests"), ("[.pre, 'on', tag-latest]", "on")],
)
def test_the_jobs_go_into_a_stage_that_exists(tmp_path, stages, expected):
    jobs = yaml.safe_load(generate_beside(tmp_path, f"stages: {stages}").text)
    assert jobs[".shardctl-job"]["stage"] == expected


INCLUDES = {
    "a local file": ("include: [{local: /ci/base.yml}]", "verify"),
    "a file that it includes": ("include: ci/outer.yml", "verify"),
    "a pattern": ("include: ['ci/**.yaml']", "deep"),
    "the later of two": ("include: [ci/base.yml, ci/a/b.yaml]", "deep"),
    "the main file first": ("stages: [own]\ninclude: [ci/base.yml, {template: A.yml}]", "own"),
    "a file without stages": ("include: [.gitlab/shardctl.yml, ci/jobs.yml]", "test"),
    "another project": ("include: [ci/base.yml, {project: a/b, file: c.yml}]", ".pre"),
    "a URL": ("include: https://example.org/ci.yml", ".pre"),
    "a condition": ("include: [{local: ci/base.yml, rules: [{if: $A}]}]", ".pre"),
    "a reference": ("stages: !reference [.common, stages]", ".pre"),
}


@pytest.mark.parametrize(("existing", "expected"), INCLUDES.values(), ids=INCLUDES)
def test_stages_may_come_from_an_included_file(project, existing, expected):
    project.write("ci/base.yml", "stages: [verify, ship]")
    project.write("ci/outer.yml", "include: [ci/base.yml, ci/outer.yml]")
    project.write("ci/jobs.yml", "lint: {script: [ruff check]}")
    project.write("ci/a/b.yaml", "stages: [deep]")
    pipeline = generate_beside(project.root, existing)
    assert yaml.safe_load(pipeline.text)[".shardctl-job"]["stage"] == expected
    assert any("Name your stage" in step for step in pipeline.steps) == (expected == ".pre")


@pytest.mark.parametrize(
    ("rules", "may_start_one"),
    [
        ("""[{if: '$CI_PIPELINE_SOURCE == "merge_request_event"'}]""", True),
        ("[{if: $CI_MERGE_REQUEST_IID}]", True),
        ("[{if: $CI_MERGE_REQUEST_IID, when: never}, {when: always}]", False),
        ("[{if: $DRAFT, when: never}, {when: always}]", False),
    ],
)
def test_the_tests_start_a_merge_request_pipeline_only_if_the_workflow_asks_for_one(
    tmp_path, rules, may_start_one
):
    # Such a pipeline takes the place of the branch's, which may be the only one with other jobs.
    jobs = yaml.safe_load(generate_beside(tmp_path, f"workflow: {{rules: {rules}}}").text)
    assert (".shardctl-mr" not in jobs) == may_start_one


def test_no_two_folders_share_a_file_or_a_job(tmp_path):
    folders = [".", "store", "job", "mr", "plan", "a/b", "a-b", "a--b", "A/b", "a b", "é", "ü"]
    pipelines = [generate_beside(tmp_path, "", folder) for folder in folders]
    names = [name for each in pipelines for name in (each.path, *yaml.safe_load(each.text))]
    assert len(names) == len(set(names))

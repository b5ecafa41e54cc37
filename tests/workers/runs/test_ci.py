"""The shard, the run id and the attempt come from a CI system's variables."""

import pytest

from shardctl.durations.errors import ShardctlError
from shardctl.workers.runs.ci import Pipeline, find_pipeline, find_shard


def variables(text):
    return dict(pair.split("=") for pair in text.split())


# Each is the second shard of four in the run "77".
SYSTEMS = {
    "GitLab": ("CI_NODE_INDEX=2 CI_NODE_TOTAL=4 CI_PIPELINE_ID=77 CI_JOB_RETRY_COUNT=1", 2),
    "CircleCI": ("CIRCLE_NODE_INDEX=1 CIRCLE_NODE_TOTAL=4 CIRCLE_WORKFLOW_ID=77", 1),
    "Buildkite": (
        "BUILDKITE_PARALLEL_JOB=1 BUILDKITE_PARALLEL_JOB_COUNT=4 BUILDKITE_BUILD_ID=77 "
        "BUILDKITE_RETRY_COUNT=2",
        3,
    ),
    "Azure Pipelines": (
        "SYSTEM_JOBPOSITIONINPHASE=2 SYSTEM_TOTALJOBSINPHASE=4 BUILD_BUILDID=77 "
        "SYSTEM_JOBATTEMPT=2",
        2,
    ),
    "Semaphore": ("SEMAPHORE_JOB_INDEX=2 SEMAPHORE_JOB_COUNT=4 SEMAPHORE_WORKFLOW_ID=77", 1),
    "Bitbucket": (
        "BITBUCKET_PARALLEL_STEP=1 BITBUCKET_PARALLEL_STEP_COUNT=4 BITBUCKET_BUILD_NUMBER=77 "
        "BITBUCKET_STEP_RUN_NUMBER=2",
        2,
    ),
    "Slurm": (
        "SLURM_ARRAY_TASK_ID=15 SLURM_ARRAY_TASK_MIN=10 SLURM_ARRAY_TASK_STEP=5 "
        "SLURM_ARRAY_TASK_COUNT=4 SLURM_ARRAY_JOB_ID=77 SLURM_RESTART_COUNT=1",
        2,
    ),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_each_system_gives_its_shard_run_and_attempt(name):
    text, attempt = SYSTEMS[name]
    assert find_shard(variables(text)) == (name, 2, 4)
    assert find_pipeline(variables(text)) == Pipeline(name, "77", attempt, attempt > 1)


def test_bazel_is_told_that_sharding_is_supported(tmp_path):
    env = variables("TEST_SHARD_INDEX=0 TEST_TOTAL_SHARDS=3")
    assert find_shard({**env, "TEST_SHARD_STATUS_FILE": str(tmp_path / "s")}) == ("Bazel", 1, 3)
    assert (tmp_path / "s").exists()
    assert find_pipeline(env) is None


def test_a_gitlab_job_that_is_not_parallel_is_the_only_shard():
    assert find_shard(variables("CI_NODE_TOTAL=1 CI_PIPELINE_ID=77")) == ("GitLab", 1, 1)


def test_a_circleci_rerun_stays_in_the_run_of_its_workspace():
    env = variables("CIRCLE_WORKFLOW_ID=78 CIRCLE_WORKFLOW_WORKSPACE_ID=77")
    assert find_pipeline(env).run_id == "77"


def test_an_array_that_a_ci_job_submits_belongs_to_the_pipeline():
    env = variables(f"{SYSTEMS['Slurm'][0]} CI_NODE_TOTAL=1 CI_PIPELINE_ID=5")
    assert find_shard(env) == ("Slurm", 2, 4)
    assert find_pipeline(env).run_id == "5"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no CI system.*\n.*--shard I/N.*--run-id"),
        ("GITHUB_RUN_ID=7", "found GitHub Actions.*\n.*matrix.shard"),
        ("BUILDKITE_BUILD_ID=7", "found Buildkite.*\n.*BUILDKITE_PARALLEL_JOB"),
        ("CI_NODE_INDEX=0 CI_NODE_TOTAL=4", "no valid shard: CI_NODE_INDEX=0"),
        ("CIRCLE_NODE_INDEX=4 CIRCLE_NODE_TOTAL=4", "no valid shard"),
        ("CI_NODE_INDEX=two CI_NODE_TOTAL=4", 'CI_NODE_INDEX is "two"'),
    ],
)
def test_without_a_valid_shard_it_says_what_to_pass(text, message):
    with pytest.raises(ShardctlError, match=message):
        find_shard(variables(text))

# Copy to .buildkite/pipeline.yml, and make the whole build the required check. Buildkite does not
# run the merge step after a job was cancelled, so that step alone would never report.
env:
  # PLACEHOLDER: where your copy of shardctl lives, as a git URL or a file:// path.
  SHARDCTL_COPY: git+https://YOUR-GIT-HOST/YOUR-ORG/shardctl.git
  # PLACEHOLDER: where the store stays. Let only the main branch's agents write there.
  SHARDCTL_STORE: s3://YOUR-BUCKET/shardctl/tests

steps:
  # All shards follow this plan, whatever other builds add to the store before one is retried.
  - key: plan
    label: Plan
    command: |
      python3 -m venv .venv
      . .venv/bin/activate
      python -m pip install "shardctl[cloud] @ $$SHARDCTL_COPY" --editable . # And whatever your tests need.
      shardctl plan --shards 4 --out .shardctl/plan.json
    artifact_paths: .shardctl/plan.json

  - key: test
    label: Test %n
    depends_on: plan
    parallelism: 4 # As many as the plan has shards.
    command: |
      python3 -m venv .venv
      . .venv/bin/activate
      python -m pip install "shardctl[cloud] @ $$SHARDCTL_COPY" --editable .
      buildkite-agent artifact download "*.json" . --step plan
      shardctl run --shard auto --plan .shardctl/plan.json
    artifact_paths: .shardctl/runs/**/*.jsonl

  - key: merge
    label: Merge
    depends_on: test
    allow_dependency_failure: true
    command: |
      python3 -m venv .venv
      . .venv/bin/activate
      python -m pip install "shardctl[cloud] @ $$SHARDCTL_COPY"
      buildkite-agent artifact download "*.jsonl" . --step test --include-retried-jobs
      if [ "$$BUILDKITE_BRANCH" != "$$BUILDKITE_PIPELINE_DEFAULT_BRANCH" ] || [ "$$BUILDKITE_PULL_REQUEST" != false ]; then
        export SHARDCTL_NO_UPDATE=true
      fi
      verdict=0
      shardctl merge --format markdown >summary.md || verdict=$$?
      buildkite-agent annotate --context shardctl <summary.md
      exit $$verdict

# Copy to .github/workflows/gpu.yml, and make "merge-gpu" the required check.
# The plan needs no GPU: once the store holds a GPU run, it goes by that run's tests.
# PLACEHOLDER: YOUR-ORG/shardctl@main stands for the repository that holds your copy of shardctl.
name: GPU tests

on:
  push:
    branches: [main]
  pull_request:
  merge_group:

permissions:
  contents: read

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: python -m pip install --editable . # Whatever your tests need.
      - id: plan
        uses: YOUR-ORG/shardctl@main
        with:
          step: plan
          install: keep-versions
          suite: gpu
          args: --shards 2 # One for each GPU runner.

  test:
    needs: plan
    runs-on: [self-hosted, gpu]
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: python -m pip install --editable .
      - uses: YOUR-ORG/shardctl@main
        with:
          step: run
          install: keep-versions
          suite: gpu
          extras: gpu
          args: --gpus auto --timeout 30m
          shard: ${{ matrix.shard }}/${{ matrix.shards }}

  merge-gpu:
    needs: [plan, test]
    if: always() # GitHub counts a skipped required check as passed.
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - uses: YOUR-ORG/shardctl@main
        with:
          step: merge
          suite: gpu
      - name: Fail unless every shard's job has succeeded
        if: always() && needs.test.result != 'success'
        run: exit 1

# Copy to .github/workflows/tests.yml, and make "merge" the required check.
# PLACEHOLDER: YOUR-ORG/shardctl@main stands for the repository that holds your copy of shardctl.
name: Tests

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
          args: --target 10m # Or a fixed number: --shards 4

  test:
    needs: plan
    runs-on: ubuntu-latest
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
          shard: ${{ matrix.shard }}/${{ matrix.shards }}

  merge:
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
      - name: Fail unless every shard's job has succeeded
        if: always() && needs.test.result != 'success'
        run: exit 1

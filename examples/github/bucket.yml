# Copy to .github/workflows/tests.yml, and make "merge" the required check.
# PLACEHOLDER: YOUR-ORG/shardctl@main stands for the repository that holds your copy of shardctl.
# The store is in a bucket. Give pull requests credentials that can only read it.
name: Tests

on:
  push:
    branches: [main]
  pull_request:
  merge_group:

permissions:
  contents: read

env:
  # PLACEHOLDER: the bucket, and its credentials. A step that assumes a role will do as well.
  STORE: s3://YOUR-BUCKET/shardctl
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: ${{ github.event_name == 'push' && secrets.STORE_WRITER_ID || secrets.STORE_READER_ID }}
  AWS_SECRET_ACCESS_KEY: ${{ github.event_name == 'push' && secrets.STORE_WRITER_KEY || secrets.STORE_READER_KEY }}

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
          store: ${{ env.STORE }}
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
          store: ${{ env.STORE }}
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
          store: ${{ env.STORE }}
      - name: Fail unless every shard's job has succeeded
        if: always() && needs.test.result != 'success'
        run: exit 1

name: CI

on:
  push:
    branches: [main]
  pull_request:
  merge_group:

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - run: scripts/lint
      - run: scripts/check-workflows

  core:
    name: core on ${{ matrix.python }} ${{ matrix.flag }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", flag: --oldest }
          - { python: "3.12", flag: "" }
          - { python: "3.13", flag: "" }
          - { python: "3.14", flag: "" }
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: scripts/test-core ${{ matrix.flag }}

  plan:
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - id: plan
        uses: ./
        with:
          step: plan
          args: --shards 3
          install: "false"

  test:
    needs: plan
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - name: Install Redis and Chromium
        run: |
          source scripts/lib.sh
          use_programs
          echo "$PATH" >>"$GITHUB_PATH"
      - uses: ./
        with:
          step: run
          shard: ${{ matrix.shard }}/${{ matrix.shards }}
          install: "false"

  merge:
    needs: [plan, test]
    if: always() # GitHub counts a skipped required check as passed.
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: ./
        with:
          step: merge
      - name: Fail unless every shard's job has succeeded
        if: always() && needs.test.result != 'success'
        run: exit 1

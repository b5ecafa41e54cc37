# The reusable workflow that `shardctl init github` calls. Make "CALLING-JOB / merge" the required check.
#
# `uses: $/PATH` names this repository at this file's commit, where `./` would name the caller's
# checkout. GitHub rejects an empty PATH, so the action at the root is `$/.`.
name: pytest with shardctl

on:
  workflow_call:
    inputs:
      python-version:
        description: As for actions/setup-python. At least 3.11.
        type: string
        default: "3.12"
      install:
        description: Shell commands that install the project and what its tests need, into an active virtual environment.
        type: string
        default: python -m pip install --editable .
      plan-args:
        description: Options for `shardctl plan`, such as --target 10m.
        type: string
        default: --shards 4
      run-args:
        description: Options for `shardctl run`, such as -j auto.
        type: string
        default: ""
      pytest-args:
        description: Arguments for pytest, quoted as in a shell.
        type: string
        default: ""
      working-directory:
        description: pytest's rootdir.
        type: string
        default: .
      pytest-directory:
        description: The folder below working-directory in which the install commands and pytest are called.
        type: string
        default: .
      suite:
        description: Give each call in one workflow a name of its own. Each has its own store.
        type: string
        default: tests
      store:
        description: A URL such as s3://BUCKET/FOLDER, to keep the store at URL/SUITE and not in the cache.
        type: string
        default: ""
      runs-on:
        description: The label of the runners.
        type: string
        default: ubuntu-latest
      env:
        description: Variables for all jobs, as NAME=value lines. The caller's own `env` does not reach them.
        type: string
        default: ""
    secrets:
      env:
        description: More NAME=value lines, whose values the log hides.
        required: false

permissions:
  contents: read

jobs:
  plan:
    runs-on: ${{ inputs.runs-on }}
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v7
      - uses: $/.github/actions/prepare
        with:
          python-version: ${{ inputs.python-version }}
          install: ${{ inputs.install }}
          working-directory: ${{ inputs.working-directory }}/${{ inputs.pytest-directory }}
          env: ${{ inputs.env }}
          secret-env: ${{ secrets.env }}
      - id: plan
        uses: $/.
        with:
          step: plan
          install: keep-versions
          pytest-directory: ${{ inputs.pytest-directory }}
          args: ${{ inputs.plan-args }} -- ${{ inputs.pytest-args }}
          suite: ${{ inputs.suite }}
          store: ${{ inputs.store }}
          working-directory: ${{ inputs.working-directory }}

  test:
    name: test ${{ matrix.shard }}/${{ matrix.shards }}
    needs: plan
    runs-on: ${{ inputs.runs-on }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v7
      - uses: $/.github/actions/prepare
        with:
          python-version: ${{ inputs.python-version }}
          install: ${{ inputs.install }}
          working-directory: ${{ inputs.working-directory }}/${{ inputs.pytest-directory }}
          env: ${{ inputs.env }}
          secret-env: ${{ secrets.env }}
      - uses: $/.
        with:
          step: run
          install: keep-versions
          pytest-directory: ${{ inputs.pytest-directory }}
          shard: ${{ matrix.shard }}/${{ matrix.shards }}
          args: ${{ inputs.run-args }} -- ${{ inputs.pytest-args }}
          suite: ${{ inputs.suite }}
          store: ${{ inputs.store }}
          working-directory: ${{ inputs.working-directory }}

  merge:
    needs: [plan, test]
    if: always() # GitHub counts a skipped required check as passed.
    runs-on: ${{ inputs.runs-on }}
    steps:
      - uses: actions/checkout@v7
      - uses: $/.github/actions/prepare
        with:
          python-version: ${{ inputs.python-version }}
          env: ${{ inputs.env }}
          secret-env: ${{ secrets.env }}
      - uses: $/.
        with:
          step: merge
          suite: ${{ inputs.suite }}
          store: ${{ inputs.store }}
          working-directory: ${{ inputs.working-directory }}
      # An earlier attempt's logs must not pass for a job that has since failed or been cancelled.
      - name: Fail unless every job has succeeded
        if: always() && (needs.plan.result != 'success' || needs.test.result != 'success')
        run: exit 1

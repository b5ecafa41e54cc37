name: shardctl
description: Plan a pytest suite, run one shard of it, or merge the shards into one verdict.

inputs:
  step:
    description: plan, run or merge.
    required: true
  args:
    description: More arguments for that shardctl command, quoted as in a shell.
    default: ""
  shard:
    description: For run, the shard as I/N.
    default: ""
  suite:
    description: Keeps this suite's store, plan and logs apart from those of other suites.
    default: tests
  lane:
    description: For plan and run, fast or slow. Without it, all tests.
    default: ""
  store:
    description: A URL such as s3://BUCKET/FOLDER, to keep the store there and not in the cache. Give it to every step.
    default: ""
  main-branch:
    description: The only branch whose runs save the store and the compiled code.
    default: ${{ github.event.repository.default_branch }}
  working-directory:
    description: pytest's rootdir.
    default: .
  cache:
    description: For plan and run, keep bytecode and torch.compile's caches between jobs. Set to false not to.
    default: "true"
  cache-size:
    description: The most that one job keeps of those, before compression.
    default: 500MB
  install:
    description: Install shardctl from this action's folder, with pip. Set to false if you have it.
    default: "true"
  extras:
    description: The extras to install, such as gpu.
    default: ""

outputs:
  matrix:
    description: From plan, a matrix whose jobs have matrix.shard, matrix.shards and, with --runners, matrix.runner.
    value: ${{ steps.shardctl.outputs.matrix }}

runs:
  using: composite
  steps:
    - name: Install shardctl
      if: inputs.install == 'true'
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
        INPUT_STORE: ${{ inputs.store }}
      run: |
        [ -z "$INPUT_STORE" ] || EXTRAS=cloud${EXTRAS:+,$EXTRAS}
        python -m pip install --quiet "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"

    # Only the plan reads the cache. Another run may change it before a shard starts or is re-run.
    - name: Restore the store
      if: inputs.step == 'plan' && !inputs.store
      uses: actions/cache/restore@v4
      with:
        path: ${{ inputs.working-directory }}/.shardctl/durations.json
        key: shardctl-store--${{ inputs.suite }}--${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: shardctl-store--${{ inputs.suite }}--

    # Only merge needs it. Of two runs that overlap, the later to save keeps its summary.
    - name: Restore the trend
      if: inputs.step == 'merge' && !inputs.store
      continue-on-error: true
      uses: actions/cache/restore@v4
      with:
        path: ${{ inputs.working-directory }}/.shardctl/durations.trend
        key: shardctl-trend--${{ inputs.suite }}--${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: shardctl-trend--${{ inputs.suite }}--

    - name: Restore what the tests reach
      if: inputs.step == 'plan'
      continue-on-error: true
      uses: actions/cache/restore@v4
      with:
        path: ${{ inputs.working-directory }}/.shardctl/reach.json
        key: shardctl-reach--${{ inputs.suite }}--${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: shardctl-reach--${{ inputs.suite }}--

    - name: Fetch the plan and the store
      if: inputs.step != 'plan'
      uses: actions/download-artifact@v4
      with:
        pattern: shardctl-plan--${{ inputs.suite }}--*
        merge-multiple: true
        path: ${{ inputs.working-directory }}/.shardctl

    - name: Fetch the logs of all attempts
      if: inputs.step == 'merge'
      uses: actions/download-artifact@v4
      with:
        pattern: shardctl-logs--${{ inputs.suite }}--*
        path: ${{ inputs.working-directory }}/.shardctl/fetched

    # Only --failures-first makes that file, and it needs a commit that a shallow clone lacks.
    - name: Fetch the base commit
      if: inputs.step == 'run'
      continue-on-error: true
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
      run: |
        if [ -f .shardctl/reach.json ] && [ -n "$BASE" ] && ! git cat-file -e "$BASE" 2>/dev/null; then
          git fetch --quiet --no-tags --depth=1 origin "$BASE"
        fi

    # Every step for the compiled code may fail. That costs the job only time.
    - name: Name the compiled code
      id: compiled
      if: >-
        inputs.cache == 'true'
        && (inputs.step == 'run' || (inputs.step == 'plan' && !contains(inputs.args, '--no-collect')))
      continue-on-error: true
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_SHARD: ${{ inputs.shard || 'plan' }}
        INPUT_SUITE: ${{ inputs.suite }}
        INPUT_LANE: ${{ inputs.lane || 'all' }}
        SHARDCTL_BYTECODE_ONLY: ${{ inputs.step == 'plan' }}
      run: |
        mkdir -p .shardctl
        alike=shardctl-compiled--$INPUT_SUITE--$(shardctl cache key -- "$INPUT_ARGS")--
        echo "alike=$alike" >>"$GITHUB_OUTPUT"
        echo "own=$alike$INPUT_LANE-${INPUT_SHARD%%/*}--" >>"$GITHUB_OUTPUT"

    # The newest archive of this shard, or else of any job like it.
    - name: Fetch the compiled code
      if: steps.compiled.outputs.own
      continue-on-error: true
      uses: actions/cache/restore@v4
      with:
        path: ${{ inputs.working-directory }}/.shardctl/cache/compiled.zip
        key: ${{ steps.compiled.outputs.own }}${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: |
          ${{ steps.compiled.outputs.own }}
          ${{ steps.compiled.outputs.alike }}

    - name: Unpack the compiled code
      if: steps.compiled.outputs.own
      continue-on-error: true
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_ARGS: ${{ inputs.args }}
        SHARDCTL_BYTECODE_ONLY: ${{ inputs.step == 'plan' }}
      run: shardctl cache restore -- "$INPUT_ARGS"

    - name: Call shardctl
      id: shardctl
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_STEP: ${{ inputs.step }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_SUITE: ${{ inputs.suite }}
        INPUT_LANE: ${{ inputs.lane }}
        INPUT_STORE: ${{ inputs.store }}
        # The event matters too: pull_request_target runs with the main branch's ref.
        MAY_SAVE: ${{ github.ref == format('refs/heads/{0}', inputs.main-branch) && contains(fromJSON('["push", "schedule", "workflow_dispatch"]'), github.event_name) && 'yes' || '' }}
      run: |
        # Splits the arguments as a shell would, but expands and executes nothing in them.
        call() {
          python -c 'import os, shlex, sys
        os.execvp("shardctl", sys.argv[1:] + shlex.split(os.environ["INPUT_ARGS"]))' shardctl "$@"
        }
        if [ -n "$INPUT_STORE" ]; then
          export SHARDCTL_STORE=${INPUT_STORE%/}/$INPUT_SUITE
          [ -n "$MAY_SAVE" ] || export SHARDCTL_NO_UPDATE=true
        fi
        mkdir -p .shardctl/fetched
        plan=.shardctl/plan-${INPUT_LANE:-all}.json
        case $INPUT_STEP in
          plan)
            matrix=$(call plan --out "$plan" --format github-matrix ${INPUT_LANE:+--lane "$INPUT_LANE"})
            echo "matrix=$matrix" | tee -a "$GITHUB_OUTPUT" ;;
          run)
            echo "shard=${INPUT_SHARD%%/*}" >>"$GITHUB_OUTPUT"
            call run --plan "$plan" --suite "$INPUT_SUITE" --shard "${INPUT_SHARD:?give it as I/N}" ;;
          merge)
            trap '[ ! -f .shardctl/reach.json ] || echo "has-reach=true" >>"$GITHUB_OUTPUT"' EXIT
            call merge .shardctl/fetched --suite "$INPUT_SUITE" ;;
          *)
            echo "::error::The input 'step' must be plan, run or merge."
            exit 2 ;;
        esac

    - name: Hand on the plan and the store
      if: inputs.step == 'plan'
      uses: actions/upload-artifact@v4
      with:
        name: shardctl-plan--${{ inputs.suite }}--${{ inputs.lane || 'all' }}
        path: |
          ${{ inputs.working-directory }}/.shardctl/plan-${{ inputs.lane || 'all' }}.json
          ${{ inputs.working-directory }}/.shardctl/durations.json
          ${{ inputs.working-directory }}/.shardctl/reach.json
        include-hidden-files: true
        overwrite: true

    # Each attempt keeps its logs, which is how merge knows a flaky test.
    - name: Upload the logs
      if: always() && inputs.step == 'run'
      uses: actions/upload-artifact@v4
      with:
        name: shardctl-logs--${{ inputs.suite }}--${{ inputs.lane || 'all' }}-${{ steps.shardctl.outputs.shard }}-${{ github.run_attempt }}
        path: ${{ inputs.working-directory }}/.shardctl/runs/**/*.jsonl
        include-hidden-files: true

    # Only after success, so that nothing is handed on that may have failed a test.
    - name: Pack the compiled code
      id: packed
      if: >-
        steps.compiled.outputs.own
        && github.ref == format('refs/heads/{0}', inputs.main-branch)
        && contains(fromJSON('["push", "schedule", "workflow_dispatch"]'), github.event_name)
      continue-on-error: true
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_CACHE_SIZE: ${{ inputs.cache-size }}
      run: |
        state=$(shardctl cache save --max-size "$INPUT_CACHE_SIZE")
        echo "state=$state" >>"$GITHUB_OUTPUT"

    - name: Save the compiled code
      if: steps.packed.outputs.state == 'changed'
      continue-on-error: true
      uses: actions/cache/save@v4
      with:
        path: ${{ inputs.working-directory }}/.shardctl/cache/compiled.zip
        key: ${{ steps.compiled.outputs.own }}${{ github.run_id }}-${{ github.run_attempt }}

    - name: Save what the tests reach
      if: >-
        always() && steps.shardctl.outputs.has-reach
        && github.ref == format('refs/heads/{0}', inputs.main-branch)
        && contains(fromJSON('["push", "schedule", "workflow_dispatch"]'), github.event_name)
      continue-on-error: true
      uses: actions/cache/save@v4
      with:
        path: ${{ inputs.working-directory }}/.shardctl/reach.json
        key: shardctl-reach--${{ inputs.suite }}--${{ github.run_id }}-${{ github.run_attempt }}

    - name: Save the trend
      if: >-
        always() && inputs.step == 'merge' && !inputs.store
        && github.ref == format('refs/heads/{0}', inputs.main-branch)
        && contains(fromJSON('["push", "schedule", "workflow_dispatch"]'), github.event_name)
      continue-on-error: true
      uses: actions/cache/save@v4
      with:
        path: ${{ inputs.working-directory }}/.shardctl/durations.trend
        key: shardctl-trend--${{ inputs.suite }}--${{ github.run_id }}-${{ github.run_attempt }}

    - name: Save the store
      if: >-
        always() && inputs.step == 'merge' && !inputs.store
        && github.ref == format('refs/heads/{0}', inputs.main-branch)
        && contains(fromJSON('["push", "schedule", "workflow_dispatch"]'), github.event_name)
      uses: actions/cache/save@v4
      with:
        path: ${{ inputs.working-directory }}/.shardctl/durations.json
        key: shardctl-store--${{ inputs.suite }}--${{ github.run_id }}-${{ github.run_attempt }}

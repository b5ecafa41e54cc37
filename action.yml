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
  pytest-directory:
    description: For plan and run, the folder below working-directory in which pytest is called.
    default: .
  cache:
    description: For plan and run, keep bytecode and torch.compile's caches between jobs. Set to false not to.
    default: "true"
  cache-size:
    description: The most that one job keeps of those, before compression.
    default: 500MB
  install:
    description: >-
      Install shardctl from this action's folder, with pip. With keep-versions the step fails where
      that needs another version of an installed package, and with true pip upgrades the package.
      Set to false if you have shardctl.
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
    - name: Name the suite, and decide whether this run may save
      id: names
      shell: bash
      env:
        INPUT_SUITE: ${{ inputs.suite }}
        # The event matters too: pull_request_target runs with the main branch's ref.
        MAY_SAVE: ${{ github.ref == format('refs/heads/{0}', inputs.main-branch) && contains(fromJSON('["push", "schedule", "workflow_dispatch"]'), github.event_name) && 'yes' || '' }}
      run: |
        echo "may-save=$MAY_SAVE" >>"$GITHUB_OUTPUT"
        python -I - >>"$GITHUB_OUTPUT" <<'PYTHON'
        import hashlib, os, re

        # Artifacts, their search patterns and cache keys each forbid some characters, and "--"
        # ends the suite in our names. The hash keeps "a/b" apart from "a:b".
        suite = os.environ["INPUT_SUITE"]
        name = re.sub(r"[^\w .=()+-]|\+\(|--|-$", "_", suite)
        if name != suite:
            name += "_" + hashlib.sha256(suite.encode()).hexdigest()[:8]
        print(f"suite={name}")
        PYTHON

    - name: Install shardctl
      if: inputs.install == 'true' || inputs.install == 'keep-versions'
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
        INPUT_INSTALL: ${{ inputs.install }}
        INPUT_STEP: ${{ inputs.step }}
        INPUT_STORE: ${{ inputs.store }}
        CONFLICT: >-
          shardctl changes no version that the project has installed. If pip names a conflict above,
          raise that pin, or upgrade that package at the end of the install commands.
        UPGRADED: >-
          Set the input 'install' to keep-versions, so that the job fails and does not test other
          versions than the project's. Installing shardctl has replaced
      run: |
        [ -z "$INPUT_STORE" ] || EXTRAS=cloud${EXTRAS:+,$EXTRAS}
        requirement=$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}
        versions() { python -m pip list --format=freeze --exclude shardctl; }
        installed=$RUNNER_TEMP/shardctl-installed.txt
        if [ "$INPUT_STEP" = merge ]; then # It runs no test, so no version matters.
          python -m pip install --quiet "$requirement"
        elif [ "$INPUT_INSTALL" = keep-versions ]; then
          versions >"$installed"
          # With --quiet, pip would not say which versions conflict.
          if ! python -m pip install --constraint "$installed" "$requirement"; then
            echo "::error title=shardctl::$CONFLICT"
            exit 1
          fi
        else
          versions >"$installed" || true
          python -m pip install --quiet "$requirement"
          replaced=$(grep -vxFf <(versions) "$installed" | tr '\n' ' ') || true
          [ -z "$replaced" ] || echo "::warning title=shardctl::$UPGRADED $replaced"
        fi

    # Shards take the store from their plan, since another run may change the cache before one
    # starts or is re-run.
    - name: Fetch the plan and its store
      if: inputs.step == 'run'
      uses: actions/download-artifact@v8
      with:
        name: shardctl-plan--${{ steps.names.outputs.suite }}--${{ inputs.lane || 'all' }}
        path: ${{ inputs.working-directory }}/.shardctl

    # The lanes' artifacts hold files of the same names, so each needs a folder of its own.
    - name: Fetch the stores of all plans
      if: inputs.step == 'merge'
      uses: actions/download-artifact@v8
      with:
        pattern: shardctl-plan--${{ steps.names.outputs.suite }}--*
        path: ${{ inputs.working-directory }}/.shardctl/planned/suite-${{ steps.names.outputs.suite }}

    - name: Fetch the logs of all attempts
      if: inputs.step == 'merge'
      uses: actions/download-artifact@v8
      with:
        pattern: shardctl-logs--${{ steps.names.outputs.suite }}--*
        path: ${{ inputs.working-directory }}/.shardctl/fetched

    # A merge that will save starts from the newest files, so that it undoes no other run's work.
    # It reads them after the slow downloads, to leave other runs little time to save in between.
    - name: Restore the newest store
      id: newest
      if: >-
        !inputs.store
        && (inputs.step == 'plan' || (inputs.step == 'merge' && steps.names.outputs.may-save))
      uses: actions/cache/restore@v5
      with:
        path: ${{ inputs.working-directory }}/.shardctl/durations.json
        key: shardctl-store--${{ steps.names.outputs.suite }}--${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: shardctl-store--${{ steps.names.outputs.suite }}--

    - name: Restore the newest trend
      id: trend
      if: inputs.step != 'run' && !inputs.store
      continue-on-error: true
      uses: actions/cache/restore@v5
      with:
        path: ${{ inputs.working-directory }}/.shardctl/durations.trend
        key: shardctl-trend--${{ steps.names.outputs.suite }}--${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: shardctl-trend--${{ steps.names.outputs.suite }}--
        lookup-only: ${{ inputs.step == 'plan' }}

    - name: Restore what the tests reach
      id: reach
      if: inputs.step == 'plan' || (inputs.step == 'merge' && steps.names.outputs.may-save)
      continue-on-error: true
      uses: actions/cache/restore@v5
      with:
        path: ${{ inputs.working-directory }}/.shardctl/reach.json
        key: shardctl-reach--${{ steps.names.outputs.suite }}--${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: shardctl-reach--${{ steps.names.outputs.suite }}--

    # A restore reports a server's error as a miss. If the plan job found a file that the merge job
    # does not, a newer one may exist, which a save would replace.
    - name: Compare what the cache had for the plan and for the merge
      id: missed
      if: inputs.step == 'plan' || (inputs.step == 'merge' && steps.names.outputs.may-save)
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_STEP: ${{ inputs.step }}
        FOUND: >-
          ${{ steps.newest.outputs.cache-matched-key && 'store' }}
          ${{ steps.trend.outputs.cache-matched-key && 'trend' }}
          ${{ steps.reach.outputs.cache-matched-key && 'reach' }}
        PLANNED: .shardctl/planned/suite-${{ steps.names.outputs.suite }}
      run: |
        if [ "$INPUT_STEP" = plan ]; then
          mkdir -p .shardctl
          echo "$FOUND" >.shardctl/found-in-cache.txt
          exit
        fi
        for kind in store trend reach; do
          if [[ $FOUND != *$kind* ]] && grep -rqs --include=found-in-cache.txt "$kind" "$PLANNED"; then
            echo "$kind=true" >>"$GITHUB_OUTPUT"
            echo "::warning title=shardctl::The cache had a $kind file for the plan and has none now, so this run does not save one."
          fi
        done

    # Without any store, `shardctl plan` says so itself. A committed one would hide a cache that
    # is never found.
    - name: Say that the cache had no store
      if: inputs.step == 'plan' && !inputs.store && !steps.newest.outputs.cache-matched-key
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        MESSAGE: >-
          The cache had no history, so this run is planned from the committed store.
          That is normal until the main branch has run once. GitHub also drops a cache after 7 idle
          days, and may miss it between a container job and a plain one.
          A store under a URL has neither limit: set the input 'store' to s3://BUCKET/FOLDER.
      run: |
        if [ -f .shardctl/durations.json ]; then
          echo "::notice title=shardctl::$MESSAGE"
          echo "$MESSAGE" >>"$GITHUB_STEP_SUMMARY"
        fi

    # This comes before merge adds the run. A later join would bring back the deleted tests that
    # merge has just dropped.
    - name: Join the plans' stores with the newest
      if: inputs.step == 'merge' && !inputs.store
      continue-on-error: true
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        NEWEST: ${{ steps.newest.outputs.cache-matched-key }}
        PLANNED: .shardctl/planned/suite-${{ steps.names.outputs.suite }}
      run: |
        stores=()
        [ -z "$NEWEST" ] || stores+=(.shardctl/durations.json)
        # A lone artifact is unpacked without a folder of its own.
        for store in "$PLANNED"/durations.json "$PLANNED"/*/durations.json; do
          [ ! -f "$store" ] || stores+=("$store")
        done
        if [ "${#stores[@]}" -gt 0 ]; then
          shardctl store join "${stores[@]}" --out .shardctl/durations.json
        fi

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
        SUITE: ${{ steps.names.outputs.suite }}
        INPUT_LANE: ${{ inputs.lane || 'all' }}
        SHARDCTL_BYTECODE_ONLY: ${{ inputs.step == 'plan' }}
      run: |
        mkdir -p .shardctl
        alike=shardctl-compiled--$SUITE--$(shardctl cache key -- "$INPUT_ARGS")--
        echo "alike=$alike" >>"$GITHUB_OUTPUT"
        echo "own=$alike$INPUT_LANE-${INPUT_SHARD%%/*}--" >>"$GITHUB_OUTPUT"

    # The newest archive of this shard, or else of any job like it.
    - name: Fetch the compiled code
      if: steps.compiled.outputs.own
      continue-on-error: true
      uses: actions/cache/restore@v5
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
        INPUT_PYTEST_DIRECTORY: ${{ inputs.pytest-directory }}
        MAY_SAVE: ${{ steps.names.outputs.may-save }}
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
        plan=$PWD/.shardctl/plan-${INPUT_LANE:-all}.json
        [ "$INPUT_STEP" = merge ] || cd "./$INPUT_PYTEST_DIRECTORY"
        case $INPUT_STEP in
          plan)
            matrix=$(call plan --out "$plan" --format github-matrix ${INPUT_LANE:+--lane "$INPUT_LANE"})
            echo "matrix=$matrix" | tee -a "$GITHUB_OUTPUT" ;;
          run)
            echo "shard=${INPUT_SHARD%%/*}" >>"$GITHUB_OUTPUT"
            call run --plan "$plan" --suite "$INPUT_SUITE" --shard "${INPUT_SHARD:?give it as I/N}" ;;
          merge)
            checksum() { [ ! -f "$1" ] || cksum <"$1"; }
            store=$(checksum .shardctl/durations.json)
            reach=$(checksum .shardctl/reach.json)
            verdict=0
            call merge .shardctl/fetched --suite "$INPUT_SUITE" || verdict=$?
            # A run in which no test has a result saves nothing, and another only what has changed.
            grep -rqs '"event":"result"' .shardctl/fetched || exit "$verdict"
            [ "$(checksum .shardctl/durations.json)" = "$store" ] || echo "store-changed=true" >>"$GITHUB_OUTPUT"
            [ "$(checksum .shardctl/reach.json)" = "$reach" ] || echo "reach-changed=true" >>"$GITHUB_OUTPUT"
            exit "$verdict" ;;
          *)
            echo "::error::The input 'step' must be plan, run or merge."
            exit 2 ;;
        esac

    - name: Hand on the plan and the store
      if: inputs.step == 'plan'
      uses: actions/upload-artifact@v7
      with:
        name: shardctl-plan--${{ steps.names.outputs.suite }}--${{ inputs.lane || 'all' }}
        path: |
          ${{ inputs.working-directory }}/.shardctl/plan-${{ inputs.lane || 'all' }}.json
          ${{ inputs.working-directory }}/.shardctl/durations.json
          ${{ inputs.working-directory }}/.shardctl/reach.json
          ${{ inputs.working-directory }}/.shardctl/found-in-cache.txt
        include-hidden-files: true
        overwrite: true

    # Each attempt keeps its logs, which is how merge knows a flaky test.
    - name: Upload the logs
      if: always() && inputs.step == 'run'
      uses: actions/upload-artifact@v7
      with:
        name: shardctl-logs--${{ steps.names.outputs.suite }}--${{ inputs.lane || 'all' }}-${{ steps.shardctl.outputs.shard }}-${{ github.run_attempt }}
        path: ${{ inputs.working-directory }}/.shardctl/runs/**/*.jsonl
        include-hidden-files: true

    # Only after success, so that nothing is handed on that may have failed a test.
    - name: Pack the compiled code
      id: packed
      if: steps.compiled.outputs.own && steps.names.outputs.may-save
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
      uses: actions/cache/save@v5
      with:
        path: ${{ inputs.working-directory }}/.shardctl/cache/compiled.zip
        key: ${{ steps.compiled.outputs.own }}${{ github.run_id }}-${{ github.run_attempt }}

    - name: Save the store
      if: always() && steps.names.outputs.may-save && steps.shardctl.outputs.store-changed && !steps.missed.outputs.store
      uses: actions/cache/save@v5
      with:
        path: ${{ inputs.working-directory }}/.shardctl/durations.json
        key: shardctl-store--${{ steps.names.outputs.suite }}--${{ github.run_id }}-${{ github.run_attempt }}

    - name: Save the trend
      if: always() && steps.names.outputs.may-save && steps.shardctl.outputs.store-changed && !steps.missed.outputs.trend
      continue-on-error: true
      uses: actions/cache/save@v5
      with:
        path: ${{ inputs.working-directory }}/.shardctl/durations.trend
        key: shardctl-trend--${{ steps.names.outputs.suite }}--${{ github.run_id }}-${{ github.run_attempt }}

    - name: Save what the tests reach
      if: always() && steps.names.outputs.may-save && steps.shardctl.outputs.reach-changed && !steps.missed.outputs.reach
      continue-on-error: true
      uses: actions/cache/save@v5
      with:
        path: ${{ inputs.working-directory }}/.shardctl/reach.json
        key: shardctl-reach--${{ steps.names.outputs.suite }}--${{ github.run_id }}-${{ github.run_attempt }}

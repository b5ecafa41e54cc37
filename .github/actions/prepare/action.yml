name: Prepare a job
description: Set up the variables, Python and the caller's project, for a job of the reusable workflow.

inputs:
  python-version:
    description: As for actions/setup-python.
    required: true
  install:
    description: Shell commands that install the project. The merge job needs none.
    default: ""
  working-directory:
    description: Where those commands run.
    default: .
  env:
    description: Variables for the rest of the job, as NAME=value lines.
    default: ""
  secret-env:
    description: The same, for values that the log must not show.
    default: ""

runs:
  using: composite
  steps:
    - name: Set the variables
      shell: bash
      env:
        PLAIN_LINES: ${{ inputs.env }}
        SECRET_LINES: ${{ inputs.secret-env }}
      run: |
        # GitHub hides each whole line of a secret, but not the value alone.
        while IFS= read -r line; do
          value=${line#*=}
          [ -z "$value" ] || echo "::add-mask::${value//%/%25}"
        done <<<"$SECRET_LINES"
        while IFS= read -r line; do
          if [[ $line =~ ^[A-Za-z_][A-Za-z0-9_]*= ]]; then
            echo "$line" >>"$GITHUB_ENV"
          elif [ -n "$line" ]; then
            echo "::error::Each line of 'env' must have the form NAME=value."
            exit 2
          fi
        done <<<"$PLAIN_LINES"$'\n'"$SECRET_LINES"

    - uses: actions/setup-python@v7
      with:
        python-version: ${{ inputs.python-version }}

    # pip, uv and Poetry all install into an active environment, and shardctl must be in the same.
    - name: Make a virtual environment
      shell: bash
      run: |
        python -m venv --clear "$RUNNER_TEMP/shardctl-venv"
        echo "VIRTUAL_ENV=$RUNNER_TEMP/shardctl-venv" >>"$GITHUB_ENV"
        echo "$RUNNER_TEMP/shardctl-venv/bin" >>"$GITHUB_PATH"

    - name: Install the project
      if: inputs.install
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_INSTALL: ${{ inputs.install }}
      run: bash -e -o pipefail -c "$INPUT_INSTALL"

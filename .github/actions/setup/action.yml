name: Set up
description: Install the pinned environment, and put it on the PATH of the later steps.

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      with:
        python-version: "3.11"
        cache: pip
    - shell: bash
      run: |
        source scripts/lib.sh
        use_venv
        echo "$VENV/bin" >>"$GITHUB_PATH"

# Shared by the scripts in this folder; source it.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
VENV=${VENV:-$ROOT/.venv}
PACKAGES=(api cli dashboard durations scheduler workers)

# Create the virtual environment from the pinned versions, unless it is current, and enter it.
use_venv() {
    local wanted
    wanted=$(cat "$ROOT/requirements.txt" "$ROOT/pyproject.toml" | cksum)
    if [ "$(cat "$VENV/.installed" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing into $VENV" >&2
        [ -x "$VENV/bin/python" ] || "${PYTHON:-python3}" -m venv "$VENV"
        "$VENV/bin/python" -m pip install --quiet --requirement "$ROOT/requirements.txt" >&2
        "$VENV/bin/python" -m pip install --quiet --no-deps --no-build-isolation \
            --editable "$ROOT" >&2
        echo "$wanted" >"$VENV/.installed"
    fi
    export PATH="$VENV/bin:$PATH"
}

# Debian has no S3 server, so MinIO comes from conda-forge, into a folder of the checkout.
use_minio() {
    local folder=$ROOT/.venv-minio
    command -v minio >/dev/null || [ -x "$folder/bin/minio" ] && return 0
    echo "Installing minio-server into $folder" >&2
    if ! micromamba create --quiet --yes --prefix "$folder" \
        --override-channels --channel conda-forge minio-server >/dev/null; then
        echo "Install micromamba, or put minio on the PATH." >&2
        echo "The tests of a store in S3 are skipped until then." >&2
    fi
}

# The tests drive a real Redis, S3 server and browser. Install those that are missing, where we can.
use_programs() {
    local missing=() sudo=()
    use_minio
    command -v redis-server >/dev/null || command -v valkey-server >/dev/null ||
        missing+=(redis-server)
    command -v chromium >/dev/null || command -v chromium-browser >/dev/null ||
        command -v google-chrome >/dev/null || missing+=(chromium)
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || sudo=(sudo --non-interactive)
    echo "Installing ${missing[*]}" >&2
    if ! { "${sudo[@]}" apt-get update -qq &&
        "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --yes --no-install-recommends "${missing[@]}"; } >/dev/null; then
        echo "Install ${missing[*]} with your system's package manager." >&2
        echo "The tests that need them are skipped until then, and fail in CI." >&2
    fi
}

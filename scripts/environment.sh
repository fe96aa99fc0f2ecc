# shellcheck shell=bash
# Source this to activate the checkout's virtual environment, which is created or updated first if necessary.
# PYTHON selects the interpreter of a new environment.

activate_environment() {
  local root venv expected_checksum
  root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
  venv=$root/.venv
  expected_checksum=$(cat "$root"/{pyproject.toml,setup.py,fairseq_advreg_startup.*,scripts/install.py} \
    "${BASH_SOURCE[0]}" | cksum)
  if [ "$(cat "$venv/installed" 2>/dev/null)" != "$expected_checksum" ]; then
    echo "Installing into $venv; the first installation takes about two minutes" >&2
    # An environment whose installation did not finish may have the wrong interpreter.
    if [ ! -f "$venv/installed" ]; then
      "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 10) and "Set PYTHON to Python 3.10 or later")' &&
        "${PYTHON:-python3}" -m venv --clear "$venv" || return
    fi
    "$venv/bin/python" "$root/scripts/install.py" --editable --extras test lint || return
    echo "$expected_checksum" >"$venv/installed"
  fi
  export PATH=$venv/bin:$PATH
}

activate_environment

#!/usr/bin/env bash
# Tables 5 and 6 of Sun et al. (2021): LAC from Turkish to Azerbaijani, and from Danish to Norwegian.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
exec_runner table tatoeba/transfer "$@" # defined in recipes/experiments/tatoeba.py

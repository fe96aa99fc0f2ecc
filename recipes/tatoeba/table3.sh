#!/usr/bin/env bash
# Table 3 of Sun et al. (2021): LAC against four baselines, from Turkish.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
exec_runner table tatoeba/table3 "$@" # defined in recipes/experiments/tatoeba.py

#!/usr/bin/env bash
# Table 4 of Sun et al. (2021): RNNsearch and LAC on five languages of 2,200 pairs each.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
exec_runner table tatoeba/table4 "$@" # defined in recipes/experiments/tatoeba.py

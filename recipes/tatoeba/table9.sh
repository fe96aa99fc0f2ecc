#!/usr/bin/env bash
# Table 9 of Sun et al. (2021): LAC from Turkish, with a weaker generator or a weaker critic.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
exec_runner table tatoeba/table9 "$@" # defined in recipes/experiments/tatoeba.py

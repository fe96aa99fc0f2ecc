#!/usr/bin/env bash
# The methods against the baseline, R-Drop and their controls at equal cost, on IWSLT14 German to English.
# --corpus is the 2014 release, or a directory of tokenised train, valid and test files without BPE.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
exec_runner table iwslt/equal_time "$@" # defined in recipes/experiments/iwslt.py

#!/usr/bin/env bash
# The default AdvT and VAT against four baseline models, and the controls, on 2,200 Danish pairs.
# No default was chosen on Danish, and its held-out sets are large enough to show a small change.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
exec_runner table tatoeba/defaults "$@" # defined in recipes/experiments/tatoeba.py

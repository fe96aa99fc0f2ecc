#!/usr/bin/env bash
# Table 3 (a) of Sato et al. (2019): VAT and VAT+AdvT in four directions. Part (b) is back_translation.sh.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
exec_runner table iwslt/table3 "$@" # defined in recipes/experiments/iwslt.py

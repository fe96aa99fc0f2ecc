#!/usr/bin/env bash
# Table 2 of Sato et al. (2019): AdvT and VAT at three positions of an LSTM and a Transformer, English to German.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
exec_runner table iwslt/table2 "$@" # defined in recipes/experiments/iwslt.py

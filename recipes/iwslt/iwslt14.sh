#!/usr/bin/env bash
# fairseq's IWSLT14 German to English benchmark: the baseline, AdvT, VAT and VAT+AdvT.
# --corpus is the 2014 release, or a directory of tokenised train, valid and test files without BPE.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
exec_runner table iwslt/iwslt14 "$@" # defined in recipes/experiments/iwslt.py

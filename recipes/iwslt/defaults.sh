#!/usr/bin/env bash
# The default AdvT and VAT against three baseline models, and two controls, on IWSLT14's long sentences.
# --corpus is the 2014 release, or a directory of tokenised train, valid and test files without BPE.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
exec_runner table iwslt/defaults "$@" # defined in recipes/experiments/iwslt.py

#!/usr/bin/env bash
# Table 3 (b) of Sato et al. (2019): train the reverse model, translate monolingual text, merge, and train on both.
# --monolingual PREFIX names raw text in each target language, one sentence per line: PREFIX.en, .de, .fr, or .gz.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
exec_runner table iwslt/back_translation "$@" # defined in recipes/experiments/iwslt.py

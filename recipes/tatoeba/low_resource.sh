#!/usr/bin/env bash
# The recommended recipe for low-resource data against its baselines, on the seven languages of Sun et al. (2021).
# Each row all/* is one model for all seven.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
exec_runner table tatoeba/low_resource "$@" # defined in recipes/experiments/tatoeba.py

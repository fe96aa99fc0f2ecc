#!/usr/bin/env bash
# Train a translator on a small corpus for two minutes, then translate with it.
#
#   quickstart.sh              a synthetic corpus, generated here
#   quickstart.sh ind          Indonesian to English, downloaded from manythings.org
#   quickstart.sh FILE [LANG]  pairs of LANG and English; LANG is needed unless the name starts with it
#
# Results go to runs/quickstart-LANG, or to $OUT. $MINUTES sets the time limit.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=scripts/environment.sh
. "$root/scripts/environment.sh"

file_name=$(basename "${1:-qaa}")
language=${2:-${file_name%%[.-]*}}
output_directory=${OUT:-runs/quickstart-$language}
input=${1:-$output_directory/qaa.txt}

if [ $# -eq 0 ]; then
  echo "The corpus is SYNTHETIC text in an invented language: its scores say nothing about real translation"
  mkdir -p "$output_directory"
  python "$root/examples/synthetic_corpus.py" >"$input"
elif [[ $1 =~ ^[a-z]{2,3}$ ]]; then
  input=$output_directory/data
  fairseq-advreg prepare tatoeba --source-lang "$language" --out "$input"
fi

fairseq-advreg train "$input" --source-lang "$language" --target-lang eng --out "$output_directory" \
  --max-minutes "${MINUTES:-2}"

sentence=$(head -n 1 "$output_directory/data/raw/valid.${language//-/_}")
printf '\n%s\n' "$sentence"
printf '%s\n' "$sentence" | fairseq-advreg translate "$output_directory/model"

#!/usr/bin/env bash
# Translate monolingual TEXT with a reverse model, and write the raw text files OUT/synthetic.FROM and .TO.
# CHECKPOINT was trained on DATA to translate FROM, the language of TEXT, into TO. TEXT may be gzipped.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
start_recipe back-translate "$@"

case $size in
  full) search=(--beam 5 --max-len-a 1.5 --max-len-b 10) ;;
  small) search=(--beam 1 --max-len-a 1.5 --max-len-b 10) ;;
  tiny) search=(--beam 1 --max-len-b 4) ;;
esac

declare_command fairseq-interactive "$data/bin" --user-dir "$plugin" --path "$checkpoint" --tokenizer prepared \
  --source-lang "$source_lang" --target-lang "$target_lang" "${search[@]}" --buffer-size 2000 --max-tokens 4096

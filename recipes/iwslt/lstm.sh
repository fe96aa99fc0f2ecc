#!/usr/bin/env bash
# Train an LSTM with Luong's attention and input feeding, then translate and score the valid and test sets.
# DATA comes from `fairseq-advreg prepare`, with BPE. Flags after RUN override the script's.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
start_recipe model "$@"

case $size in
  full) layers=2 embed_dim=512 schedule=(--lr 1e-3 --max-tokens 3500 --max-epoch 40) search=(--beam 20 --lenpen 0.6) ;;
  small) layers=1 embed_dim=192 schedule=(--lr 3e-3 --max-tokens 2048 --max-epoch 20) search=(--beam 5) ;;
  tiny) layers=1 embed_dim=16 schedule=(--lr 3e-3 --max-tokens 2048) ;;
esac
set_bleu_validation

declare_command fairseq-train "$data/bin" --user-dir "$plugin" --save-dir "$run" \
  --arch lstm --encoder-bidirectional --encoder-layers "$layers" --decoder-layers "$layers" \
  --encoder-embed-dim "$embed_dim" --decoder-embed-dim "$embed_dim" --decoder-out-embed-dim "$embed_dim" --dropout 0.3 \
  --criterion label_smoothed_cross_entropy --label-smoothing 0.1 \
  --optimizer adam --clip-norm 5 "${schedule[@]}" "${validation[@]}"

declare_command fairseq-generate "$data/bin" --user-dir "$plugin" --path "$run/checkpoint_best.pt" \
  "${search[@]}" --max-len-a 2 --max-len-b 10 --max-tokens 2048 --remove-bpe

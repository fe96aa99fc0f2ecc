#!/usr/bin/env bash
# Train the Transformer of fairseq's IWSLT14 benchmark, then translate and score the valid and test sets.
# DATA comes from `fairseq-advreg prepare`, with BPE. Flags after RUN override the script's.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
start_recipe model "$@"

case $size in
  full) schedule=(--dropout 0.3 --lr 5e-4 --warmup-updates 4000 --max-tokens 4096 --max-epoch 100) ;;
  *) set_small_iwslt_transformer ;;
esac
set_bleu_validation

declare_command fairseq-train "$data/bin" --user-dir "$plugin" --save-dir "$run" \
  --arch transformer_iwslt_de_en ${shape:+"${shape[@]}"} --share-all-embeddings \
  --criterion label_smoothed_cross_entropy --label-smoothing 0.1 \
  --optimizer adam --adam-betas '(0.9, 0.98)' --weight-decay 1e-4 --lr-scheduler inverse_sqrt "${schedule[@]}" \
  "${validation[@]}"

declare_command fairseq-generate "$data/bin" --user-dir "$plugin" --path "$run/checkpoint_best.pt" \
  --beam 5 --max-len-a 2 --max-len-b 10 --max-tokens 4096 --remove-bpe

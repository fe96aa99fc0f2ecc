#!/usr/bin/env bash
# Train the Transformer of Sato et al. (2019), then translate and score the valid and test sets.
# DATA comes from `fairseq-advreg prepare`, with BPE. Flags after RUN override the script's.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
start_recipe model "$@"

case $size in
  full)
    set_transformer_shape 6 512 2048 8
    schedule=(--dropout 0.1 --lr 7e-4 --warmup-updates 4000 --max-tokens 3500 --max-epoch 40)
    search=(--beam 20 --lenpen 0.6)
    ;;
  *)
    set_small_iwslt_transformer
    search=(--beam 5)
    ;;
esac
set_bleu_validation

declare_command fairseq-train "$data/bin" --user-dir "$plugin" --save-dir "$run" \
  --arch transformer "${shape[@]}" --encoder-normalize-before --decoder-normalize-before --share-all-embeddings \
  --criterion label_smoothed_cross_entropy --label-smoothing 0.1 \
  --optimizer adam --adam-betas '(0.9, 0.98)' --lr-scheduler inverse_sqrt "${schedule[@]}" "${validation[@]}"

declare_command fairseq-generate "$data/bin" --user-dir "$plugin" --path "$run/checkpoint_best.pt" \
  "${search[@]}" --max-len-a 2 --max-len-b 10 --max-tokens 2048 --remove-bpe

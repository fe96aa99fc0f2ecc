#!/usr/bin/env bash
# Train a small Transformer on a few thousand pairs, then translate and score the valid and test sets.
# DATA comes from `fairseq-advreg prepare`, with BPE. Flags after RUN override the script's.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
start_recipe model "$@"

set_transformer_shape 2 192 384 4

declare_command fairseq-train "$data/bin" --user-dir "$plugin" --save-dir "$run" \
  --arch transformer "${shape[@]}" --share-all-embeddings --dropout 0.3 \
  --criterion label_smoothed_cross_entropy --label-smoothing 0.1 \
  --optimizer adam --adam-betas '(0.9, 0.98)' --lr 2e-3 --lr-scheduler inverse_sqrt --warmup-updates 200 \
  --max-tokens 1024 --max-epoch 60 --validate-interval 10

declare_command fairseq-generate "$data/bin" --user-dir "$plugin" --path "$run/checkpoint_last.pt" \
  --beam 5 --max-len-a 2 --max-len-b 10 --max-tokens 2048 --remove-bpe

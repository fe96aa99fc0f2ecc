#!/usr/bin/env bash
# Train a Transformer for tens of thousands of pairs on a CPU, then translate and score the valid and test sets.
# DATA comes from `fairseq-advreg prepare`, with BPE. Flags after RUN override the script's.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
start_recipe model "$@"

# shellcheck source=fairseq_advreg_tools/training/presets/medium.env
. "$presets/medium.env"
set_transformer_shape "$layers" "$embed_dim" "$ffn_embed_dim" "$attention_heads"
set_linear_decay 8000

declare_command fairseq-train "$data/bin" --user-dir "$plugin" --save-dir "$run" \
  --arch transformer "${shape[@]}" --share-all-embeddings --dropout "$dropout" \
  --criterion label_smoothed_cross_entropy --label-smoothing "$label_smoothing" \
  --optimizer adam --adam-betas '(0.9, 0.98)' --weight-decay "$weight_decay" --lr "$lr" "${schedule[@]}" \
  --max-tokens "$max_tokens" --max-valid-steps 30

declare_command fairseq-generate "$data/bin" --user-dir "$plugin" --path "$run/checkpoint_last.pt" \
  --beam 5 --max-len-a 2 --max-len-b 10 --max-tokens 2048 --remove-bpe

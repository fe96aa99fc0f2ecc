#!/usr/bin/env bash
# Train a small Transformer tuned for a few thousand pairs of one language, then translate and score.
# The 2,400 updates, of which 200 are warm-up, suit about 2,000 short pairs. For 7,000, pass --max-update 4000.
# DATA comes from `fairseq-advreg prepare`, with BPE. Flags after RUN override the script's.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
start_recipe model "$@"

# The tables read their update count, label smoothing, weight decay and save interval from this script.
# shellcheck source=fairseq_advreg_tools/training/presets/small.env
. "$presets/small.env"
set_transformer_shape "$layers" "$embed_dim" "$ffn_embed_dim" "$attention_heads"
set_linear_decay 2400 200

declare_command fairseq-train "$data/bin" --user-dir "$plugin" --save-dir "$run" \
  --arch transformer "${shape[@]}" --share-all-embeddings --dropout "$dropout" \
  --criterion label_smoothed_cross_entropy --label-smoothing "$label_smoothing" \
  --optimizer adam --adam-betas '(0.9, 0.98)' --weight-decay "$weight_decay" --lr "$lr" "${schedule[@]}" \
  --max-tokens "$max_tokens" --validate-interval 10 --save-interval 10

declare_command fairseq-generate "$data/bin" --user-dir "$plugin" --path "$run/checkpoint_last.pt" \
  --beam 5 --max-len-a 2 --max-len-b 10 --max-tokens 2048 --remove-bpe

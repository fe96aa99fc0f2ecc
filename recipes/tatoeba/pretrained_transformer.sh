#!/usr/bin/env bash
# Train a small Transformer on a frozen pretrained encoder's hidden states, then translate and score the held-out sets.
# DATA comes from `fairseq-advreg prepare` with --source-tokenizer, preferably from `prepare mix`.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
start_recipe model "$@"

if [[ -f $data/manifest.json && ! $source_tokenizer ]]; then
  die "$data was prepared without --source-tokenizer; prepare it with one, such as FacebookAI/xlm-roberta-base"
fi

# shellcheck source=fairseq_advreg_tools/training/presets/pretrained.env
. "$presets/pretrained.env"
set_transformer_shape "$layers" "$embed_dim" "$ffn_embed_dim" "$attention_heads"
set_linear_decay 4500

# --save-interval 5: each checkpoint contains the pretrained encoder, about 1 GB.
declare_command fairseq-train "$data/bin" --user-dir "$plugin" --save-dir "$run" \
  --arch pretrained_transformer ${source_tokenizer:+--lac-pretrained-encoder "$source_tokenizer"} \
  "${shape[@]}" --share-decoder-input-output-embed --dropout "$dropout" \
  --criterion label_smoothed_cross_entropy --label-smoothing "$label_smoothing" \
  --optimizer adam --adam-betas '(0.9, 0.98)' --weight-decay "$weight_decay" --lr "$lr" "${schedule[@]}" \
  --max-tokens "$max_tokens" --validate-interval 5 --save-interval 5

declare_command fairseq-generate "$data/bin" --user-dir "$plugin" --path "$run/checkpoint_last.pt" \
  --beam 5 --max-len-a 2 --max-len-b 10 --max-tokens 2048 --remove-bpe

#!/usr/bin/env bash
# Train RNNsearch as Sun et al. (2021) do, then translate and score the valid and test sets.
# DATA comes from `fairseq-advreg prepare`; the paper uses --words. Add --criterion wgan_gp_critic for LAC.
set -euo pipefail
# shellcheck source=recipes/lib.sh
. "$(dirname "$0")/../lib.sh"
start_recipe model "$@"

case $size in
  full) size_flags=(--max-epoch 700) ;;
  small) size_flags=(--max-epoch 20) ;;
  tiny) size_flags=(--encoder-embed-dim 16 --encoder-hidden-size 16 --decoder-embed-dim 16 --decoder-hidden-size 16) ;;
esac

declare_command fairseq-train "$data/bin" --user-dir "$plugin" --save-dir "$run" \
  --task lac --arch rnnsearch --criterion label_smoothed_cross_entropy \
  --optimizer adam --lr 1e-3 --batch-size 128 \
  --best-checkpoint-metric bleu --maximize-best-checkpoint-metric "${size_flags[@]}"

declare_command fairseq-generate "$data/bin" --user-dir "$plugin" --path "$run/checkpoint_best.pt" \
  --beam 5 --max-len-a 2 --max-len-b 10 --max-tokens 2048 --remove-bpe

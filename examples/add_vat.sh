#!/usr/bin/env bash
# VAT added to an ordinary fairseq command line: the usual IWSLT Transformer, on data from `fairseq-preprocess`
# or `fairseq-advreg prepare`.
#
#   add_vat.sh DATA_BIN [FAIRSEQ_FLAG...]
set -euo pipefail
data=${1:?usage: add_vat.sh DATA_BIN [FAIRSEQ_FLAG...]}
shift

# The only change to the command: these flags replace `--criterion label_smoothed_cross_entropy`.
vat=(--user-dir "$(fairseq-advreg path)" --criterion vat_kl)

fairseq-train "$data" "${vat[@]}" --label-smoothing 0.1 \
  --arch transformer_iwslt_de_en --share-decoder-input-output-embed --dropout 0.3 \
  --optimizer adam --adam-betas '(0.9, 0.98)' --weight-decay 1e-4 \
  --lr 5e-4 --lr-scheduler inverse_sqrt --warmup-updates 4000 \
  --max-tokens 4096 --max-epoch 60 --no-epoch-checkpoints "$@"

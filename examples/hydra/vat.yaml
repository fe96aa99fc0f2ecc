# @package _group_
#
# A Transformer with VAT, for fairseq-hydra-train. Hydra changes the working folder, so give absolute paths:
#
#   fairseq-hydra-train --config-dir examples/hydra --config-name vat \
#     common.user_dir="$(fairseq-advreg path)" task.data="$PWD/data/de-en/bin" checkpoint.save_dir="$PWD/checkpoints"

common:
  user_dir: ???

task:
  _name: translation
  data: ???

# The flags of docs/reference/training-options.md, with underscores.
criterion:
  _name: vat_kl
  label_smoothing: 0.1
  adv_position: enc-dec

# The sizes of --arch transformer_iwslt_de_en.
model:
  _name: transformer
  base_layers: 0  # the default, which fairseq 0.12.2 does not fill in before it saves
  dropout: 0.3
  share_all_embeddings: true
  encoder: {layers: 6, embed_dim: 512, ffn_embed_dim: 1024, attention_heads: 4}
  decoder: {layers: 6, embed_dim: 512, ffn_embed_dim: 1024, attention_heads: 4}

dataset:
  max_tokens: 4096

optimization:
  max_epoch: 60
  lr: [5e-4]

optimizer:
  _name: adam
  adam_betas: (0.9, 0.98)

lr_scheduler:
  _name: inverse_sqrt
  warmup_updates: 4000

checkpoint:
  no_epoch_checkpoints: true

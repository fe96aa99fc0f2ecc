# shellcheck shell=bash
# The interface between the recipe scripts and the Python runner, and the flags that several models share.
#
# A model script declares commands and has no side effects. Started by a user, it hands its arguments to the
# runner. The runner evaluates the script with ADVREG_RECIPE_* set, and executes the declared commands.

# shellcheck disable=SC2034 # The scripts that source this file read its variables.

# The model settings that the recipes share with `fairseq-advreg train`.
presets=$(dirname "${BASH_SOURCE[0]}")/../fairseq_advreg_tools/training/presets

die() {
  echo "$*" >&2
  exit 2
}

# exec_runner SUBCOMMAND ARGUMENT...: replace this shell with recipes/cli.py.
exec_runner() {
  local program python=python3
  program=$(command -v fairseq-advreg) || die "${0##*/}: fairseq-advreg is not on PATH; activate its environment"
  if [[ -x ${program%/*}/python3 ]]; then python=${program%/*}/python3; fi
  # PYTHONPATH would also reach fairseq, where it would shadow the installed plugin.
  exec "$python" -c 'import sys; sys.path[0] = sys.argv.pop(1); from recipes.cli import main; main(sys.argv[1:])' \
    "$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)" "$1" "$0" "${@:2}"
}

# start_recipe SUBCOMMAND ARGUMENT...: start the runner, or read its variables if it is evaluating this script.
start_recipe() {
  [[ ${ADVREG_RECIPE_SIZE-} ]] || exec_runner "$@"
  size=$ADVREG_RECIPE_SIZE data=$ADVREG_RECIPE_DATA_DIRECTORY run=$ADVREG_RECIPE_RUN_DIRECTORY
  plugin=$ADVREG_RECIPE_PLUGIN_DIRECTORY max_update=$ADVREG_RECIPE_MAX_UPDATE
  source_tokenizer=$ADVREG_RECIPE_SOURCE_TOKENIZER checkpoint=$ADVREG_RECIPE_CHECKPOINT
  source_lang=$ADVREG_RECIPE_SOURCE_LANG target_lang=$ADVREG_RECIPE_TARGET_LANG
  exec 3>&1 >&2 # Only declare_command writes to the runner.
}

# declare_command PROGRAM ARGUMENT...: send the word count and the words to the runner, each ended by NUL.
declare_command() {
  printf '%s\0' "$#" "$@" >&3
}

# set_transformer_shape LAYERS EMBED_DIM FFN_DIM HEADS: set $shape. --size tiny overrides the arguments.
set_transformer_shape() {
  local side
  if [[ $size == tiny ]]; then set -- 1 16 32 2; fi
  shape=()
  for side in --encoder --decoder; do
    shape+=("$side-layers" "$1" "$side-embed-dim" "$2" "$side-ffn-embed-dim" "$3" "$side-attention-heads" "$4")
  done
}

# set_linear_decay UPDATES [WARMUP_UPDATES]: set $schedule to reach a learning rate of 0 at the last update.
# The user's --max-update overrides UPDATES. WARMUP_UPDATES defaults to 5% of the updates.
set_linear_decay() {
  local update_count=${max_update:-$1}
  [[ $update_count =~ ^[1-9][0-9]*$ ]] || die "linear decay needs a --max-update of 1 or more, not $update_count"
  schedule=(--lr-scheduler polynomial_decay --warmup-updates "${2:-$((update_count / 20))}"
    --max-update "$update_count" --total-num-update "$update_count")
}

# set_bleu_validation: set $validation to select checkpoint_best.pt by greedy BLEU on the valid set.
set_bleu_validation() {
  validation=(--eval-bleu --eval-bleu-remove-bpe --eval-tokenized-bleu
    --best-checkpoint-metric bleu --maximize-best-checkpoint-metric)
  case $size in
    tiny) validation+=(--max-valid-steps 1 --eval-bleu-args '{"beam": 1, "max_len_b": 4}') ;;
    *) validation+=(--eval-bleu-args '{"beam": 1, "max_len_a": 1.5, "max_len_b": 10}') ;;
  esac
}

# set_small_iwslt_transformer: set $shape and $schedule for the IWSLT Transformers at --size small and tiny.
set_small_iwslt_transformer() {
  set_transformer_shape 2 192 384 4
  schedule=(--dropout 0.2 --lr 2e-3 --warmup-updates 500 --max-tokens 2048 --max-epoch 20)
}

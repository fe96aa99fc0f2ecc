"""fairseq's other translation tasks and batching options, under the plugin's criterions."""

import torch

from tests.helpers import factories
from tests.helpers.commands import parse_log_records, parse_output_column
from tests.helpers.forked_training import (
    CRITERION_FLAGS,
    run_decoding,
    train_and_get_state,
    train_and_read_log,
)

# One update on the whole test set, in which the step is proportional to the gradient.
UPDATE_FLAGS = "--train-subset test --max-tokens 4000 --max-epoch 1 --update-freq 9 --adam-eps 1 --lr 1"


def test_mbart_task_trains_validates_and_decodes(data_directory, tmp_path):
    task_flags = "--task translation_from_pretrained_bart --langs qaa,eng -s qaa -t eng"
    architecture = f"--arch mbart_base {factories.LAYER_FLAGS}"
    flags = f"{task_flags} {architecture} --criterion adv_ce {UPDATE_FLAGS}"
    log = train_and_read_log(
        data_directory, tmp_path, f"{flags} --eval-bleu --eval-bleu-args '{{\"max_len_b\": 2}}'"
    )
    assert float(parse_log_records(log, "train")[0]["train_adv_loss"]) > 0
    assert "valid_bleu" in parse_log_records(log, "valid")[0]
    flags = f"{task_flags} --cpu --gen-subset valid --beam 1 --max-len-b 2 --num-workers 0"
    output = run_decoding("fairseq-generate", data_directory, tmp_path / "checkpoint_last.pt", flags)
    assert len(parse_output_column(output, "H")) == 21


def test_batch_buckets_do_not_change_update(data_directory, tmp_path):
    flags = f"{CRITERION_FLAGS['adv_ce']} {UPDATE_FLAGS}"
    expected = train_and_get_state(data_directory, tmp_path / "plain", flags)
    actual = train_and_get_state(data_directory, tmp_path / "buckets", f"{flags} --num-batch-buckets 2")
    assert actual["updates"] == 1
    torch.testing.assert_close(actual["weights"], expected["weights"], rtol=0, atol=1e-4)


def test_multilingual_task_with_activation_checkpoints_matches_plain_update(data_directory, tmp_path):
    flags = (
        f"--task multilingual_translation --lang-pairs qaa-eng,eng-qaa --arch multilingual_transformer "
        f"{factories.LAYER_FLAGS} --criterion adv_ce --adv-epsilon 0.3 {UPDATE_FLAGS}"
    )
    expected = train_and_get_state(data_directory, tmp_path / "plain", flags)
    actual = train_and_get_state(
        data_directory, tmp_path / "checkpointed", f"{flags} --checkpoint-activations"
    )
    assert actual["updates"] == 1
    torch.testing.assert_close(actual["weights"], expected["weights"], rtol=0, atol=1e-4)

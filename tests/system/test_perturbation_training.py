"""`adv_ce` and `vat_kl` through the real fairseq-train and fairseq-generate."""

import pytest
import sacrebleu
import torch

from tests.helpers import factories, forked_training
from tests.helpers.commands import (
    ROOT,
    SMALL_TRANSFORMER,
    filter_used_weights,
    load_checkpoint,
    parse_log_records,
    parse_output_column,
    run_command,
    run_training,
)


def load_flat_weights(directory):
    return torch.cat(
        [value.flatten() for value in filter_used_weights(load_checkpoint(directory)["model"]).values()]
    )


@pytest.mark.parametrize(("criterion", "term"), [("adv_ce", "adv_loss"), ("vat_kl", "vat_loss")])
def test_trained_model_translates_every_sentence(data_directory, tmp_path, criterion, term):
    output = forked_training.train_and_read_log(
        data_directory,
        tmp_path,
        f"{SMALL_TRANSFORMER} --criterion {criterion} --dropout 0.1 --max-epoch 25 "
        "--lr 6e-3 --lr-scheduler inverse_sqrt --warmup-updates 100 "
        "--validate-interval 25 --save-interval 25 --eval-bleu --eval-bleu-remove-bpe",
    )
    last_epoch, (validation,) = parse_log_records(output, "train")[-1], parse_log_records(output, "valid")
    assert float(last_epoch[f"train_{term}"]) > 0
    assert f"valid_{term}" not in validation
    assert load_checkpoint(tmp_path)["extra_state"]["metrics"]

    output = forked_training.run_decoding(
        "fairseq-generate", data_directory, tmp_path / "checkpoint_last.pt", "--remove-bpe"
    )
    translations, references = (
        parse_output_column(output, "H"),
        (data_directory / "text/test.eng").read_text().splitlines(),
    )
    assert len(translations) == len(references) == 101
    assert sacrebleu.corpus_bleu(translations, [references], tokenize="none", force=True).score > 40


def test_run_switches_between_stock_and_adversarial_criterions(data_directory, tmp_path):
    baseline_flags = "--criterion label_smoothed_cross_entropy"
    stages = [
        baseline_flags,
        "--criterion adv_ce",
        baseline_flags,
        "--criterion vat_kl --vat-with-advt --adv-precision bf16",
    ]
    for stage, flags in enumerate(stages, start=1):
        output = forked_training.train_and_read_log(
            data_directory,
            tmp_path,
            f"{SMALL_TRANSFORMER} {flags} --max-update {2 * stage} --max-tokens 1000",
        )
        assert {
            state["step"] for state in load_checkpoint(tmp_path)["last_optimizer_state"]["state"].values()
        } == {2 * stage}
    assert float(parse_log_records(output, "valid")[0]["valid_bsz"]) == 21 / 2  # batches of 16 and 5

    # Without --user-dir, fairseq needs the safe loader disabled, and 0.12.2 needs unpadded batches.
    stock_command = (
        "fairseq-generate",
        data_directory / "bin",
        "--path",
        tmp_path / "checkpoint_last.pt",
        "--beam 1 --max-len-b 5",
    )
    assert (
        len(
            parse_output_column(
                run_command(
                    *stock_command,
                    "--required-batch-size-multiple 1 --batch-size 1",
                    TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1",
                ),
                "H",
            )
        )
        == 101
    )


def test_resumed_run_matches_uninterrupted_run(data_directory, tmp_path):
    flags = (
        f"{SMALL_TRANSFORMER} --criterion vat_kl --vat-with-advt --adv-start-update 2 --disable-validation"
    )
    forked_training.train_and_read_log(data_directory, tmp_path / "uninterrupted", f"{flags} --max-update 6")
    for update_count in (3, 6):
        forked_training.train_and_read_log(
            data_directory, tmp_path / "resumed", f"{flags} --max-update {update_count}"
        )
    assert torch.equal(load_flat_weights(tmp_path / "resumed"), load_flat_weights(tmp_path / "uninterrupted"))


def test_fp16_metrics_match_fp32(data_directory, tmp_path):
    flags = f"{SMALL_TRANSFORMER} --criterion vat_kl --vat-with-advt --dropout 0 --max-update 1 --no-save"
    half, full = (
        parse_log_records(
            forked_training.train_and_read_log(
                data_directory, tmp_path, f"{flags} --disable-validation {precision}"
            ),
            "train",
        )[0]
        for precision in ("--fp16 --memory-efficient-fp16 --fp16-init-scale 8", "")
    )
    assert float(half["train_loss_scale"]) == 8
    for key in ("train_gnorm", "train_loss", "train_adv_loss", "train_vat_loss"):
        assert float(half[key]) == pytest.approx(float(full[key]), rel=0.02)


def test_adaptive_softmax_raises_before_saving(data_directory, tmp_path):
    flags = (
        f"{factories.ARCHITECTURES['transformer']} --criterion vat_kl "
        "--adaptive-softmax-cutoff 50 --max-update 1"
    )
    assert (
        "do not support adaptive softmax"
        in run_training(data_directory, tmp_path, flags, succeeds=False).splitlines()[-1]
    )
    assert not list(tmp_path.glob("*.pt"))


def test_recipe_scores_run_and_rejects_changed_settings(data_directory, tmp_path):
    recipe = (ROOT / "recipes/tatoeba/small_transformer.sh", data_directory, tmp_path / "a run")
    assert "test BLEU" in run_command(*recipe, "--criterion vat_kl --max-epoch 1")
    assert len((tmp_path / "a run/test.hyp").read_text().splitlines()) == 101
    assert "other settings" in run_command(*recipe, "--max-update 4", succeeds=False)

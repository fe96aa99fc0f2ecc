"""fairseq-train reports invalid input in one line, and modifies no checkpoint."""

import os
import shutil

import pytest

from tests.helpers.forked_training import CRITERION_FLAGS, train_and_get_state


def run_expecting_error(data_directory, directory, flags):
    line = train_and_get_state(data_directory, directory, f"--max-update 2 {flags}", succeeds=False)
    assert line.startswith("fairseq-train: error: ")
    assert "Traceback" not in (directory / "run.log").read_text()
    return line


@pytest.mark.parametrize(
    ("criterion", "flags", "expected_message"),
    [
        ("vat_kl", "--label-smoothing 7", "--label-smoothing must be"),
        ("vat_kl", "--best-checkpoint-metric bleu", "needs --eval-bleu"),
        ("vat_kl", "--finetune-from-model missing.pt", "missing.pt does not exist"),
        ("wgan_gp_critic", "--dropout 30", "--dropout must be"),
        ("wgan_gp_critic", "--eval-bleu-args beam=1", "--eval-bleu-args must be JSON"),
        ("wgan_gp_critic", "--best-checkpoint-metric chrf", "the scores are bleu and chrf3"),
    ],
)
def test_invalid_flag_prints_one_line_error(data_directory, tmp_path, criterion, flags, expected_message):
    assert expected_message in run_expecting_error(
        data_directory, tmp_path, f"{CRITERION_FLAGS[criterion]} {flags}"
    )
    assert not list(tmp_path.glob("*.pt"))


def test_directory_without_data_prints_one_line_error(tmp_path):
    assert "has no dict.LANG.txt" in run_expecting_error(tmp_path, tmp_path, CRITERION_FLAGS["adv_ce"])
    (tmp_path / "bin/bin").mkdir(parents=True)
    assert run_expecting_error(tmp_path, tmp_path, CRITERION_FLAGS["adv_ce"]).endswith(
        f"use {tmp_path / 'bin/bin'}"
    )


def test_mismatched_or_truncated_checkpoint_prints_one_line_error(data_directory, tmp_path):
    flags, checkpoint_path = CRITERION_FLAGS["adv_ce"], tmp_path / "run/checkpoint_last.pt"
    train_and_get_state(data_directory, checkpoint_path.parent, f"{flags} --max-update 1")
    original_bytes, other_directory = (
        checkpoint_path.read_bytes(),
        shutil.copytree(data_directory, tmp_path / "other"),
    )
    for dictionary in other_directory.glob("bin/dict.*"):
        dictionary.write_text("".join(reversed(dictionary.read_text().splitlines(keepends=True))))
    assert "vocabulary mismatch" in run_expecting_error(other_directory, checkpoint_path.parent, flags)
    assert checkpoint_path.read_bytes() == original_bytes

    for length in (len(original_bytes) // 2, 0):
        os.truncate(checkpoint_path, length)
        assert f"cannot read the checkpoint {checkpoint_path}" in run_expecting_error(
            data_directory, checkpoint_path.parent, flags
        )

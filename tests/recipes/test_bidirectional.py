"""--bidirectional-updates: the first stage's data and schedule, resuming, and invalid combinations."""

import os
import shutil
import signal
from functools import partial

import pytest
import torch
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from fairseq.trainer import Trainer

from fairseq_advreg_tools.dataset import PreparedDataset
from recipes.runner.bidirectional import link_both_directions
from tests.helpers.commands import filter_used_weights, load_checkpoint
from tests.recipes.driver import find_commands, parse_training_commands, run_recipe

SCRIPT = "tatoeba/tuned_transformer"
OPTIONS = "--size tiny --splits none --bidirectional-updates 5"
TRAIN_FLAGS = "--cpu --criterion vat_kl --max-update 4 --warmup-updates 1 --save-interval-updates 2"


def read_training_pairs(bin_directory):
    task = TranslationTask.setup_task(
        TranslationConfig(data=str(bin_directory), train_subset="train", upsample_primary=1)
    )
    task.cfg.required_seq_len_multiple, task.cfg.dataset_impl = 1, None
    task.load_dataset("train", combine=True)
    dataset = task.dataset("train")
    items = map(dataset.__getitem__, range(len(dataset)))
    return [(item["source"].tolist(), item["target"].tolist()) for item in items]


def kill_before_update(save_directory, update_count, command):
    """Send SIGKILL to a fairseq-train for `save_directory` once it has done `update_count` updates."""
    original_train_step = Trainer.train_step

    def train_step(trainer, *args, **kwargs):
        if str(save_directory) in command and trainer.get_num_updates() == update_count:
            os.kill(os.getpid(), signal.SIGKILL)
        return original_train_step(trainer, *args, **kwargs)

    Trainer.train_step = train_step


def test_linked_data_has_each_pair_in_both_directions(data_directory, tmp_path):
    link_both_directions(PreparedDataset(data_directory), tmp_path / "bin")
    pairs = read_training_pairs(data_directory / "bin")
    assert read_training_pairs(tmp_path / "bin") == pairs + [(target, source) for source, target in pairs]


def test_each_stage_has_own_schedule():
    arguments = "--dry-run --bidirectional-updates 600 data a/b/c --criterion vat_kl --max-update 2000"
    first, second = parse_training_commands(run_recipe("iwslt/annealed_transformer", arguments)).values()
    schedules = [
        (args.max_update, int(args.total_num_update), args.warmup_updates) for args in (first, second)
    ]
    assert schedules == [(600, 600, 30), (2000, 2000, 100)]
    assert (first.data, first.criterion, first.max_epoch) == ("a/b/c/bidirectional/bin", "vat_kl", 0)
    assert (second.data, second.finetune_from_model) == ("data/bin", f"{first.save_dir}/checkpoint_last.pt")


@pytest.mark.parametrize("flags", ["--vat-unlabeled text", "--vat-unlabeled=text"])
def test_first_stage_omits_unlabeled_text(flags):
    output = run_recipe(SCRIPT, OPTIONS, f"--dry-run data run {flags} --criterion vat_kl")
    first, second = map(" ".join, find_commands(output, "fairseq-train"))
    assert "--max-update 2 --criterion vat_kl" in first and flags not in first and flags in second


def test_resume_after_sigkill_in_each_stage_matches_uninterrupted_run(data_directory, tmp_path):
    reference_directory, run_directory = tmp_path / "reference", tmp_path / "killed"
    run_recipe(SCRIPT, OPTIONS, data_directory, reference_directory, TRAIN_FLAGS)
    for directory, update_count in {reference_directory / "bidirectional": 5, reference_directory: 4}.items():
        state = load_checkpoint(directory)
        assert state["optimizer_history"][-1]["num_updates"] == update_count
        assert {int(item["step"]) for item in state["last_optimizer_state"]["state"].values()} == {
            update_count
        }
    log = (reference_directory / "train.log").read_text()
    assert f"Loaded checkpoint {reference_directory}/bidirectional/checkpoint_last.pt" in log
    assert (reference_directory / "settings.txt").read_text().endswith("\n--bidirectional-updates 5\n")

    def run_until_killed(save_directory, update_count):
        hook = partial(kill_before_update, save_directory, update_count)
        output = run_recipe(
            SCRIPT, OPTIONS, data_directory, run_directory, TRAIN_FLAGS, succeeds=False, child_hook=hook
        )
        assert "killed by signal 9" in output

    run_until_killed(run_directory / "bidirectional", 3)
    output = run_recipe(SCRIPT, "--size tiny", data_directory, run_directory, TRAIN_FLAGS, succeeds=False)
    assert "other settings (had --bidirectional-updates 5)" in output
    run_directory = run_directory.rename(tmp_path / "moved")
    run_until_killed(run_directory, 1)  # before the second stage's first checkpoint
    assert "Loaded checkpoint" in (run_directory / "bidirectional/train.log").read_text()
    run_until_killed(run_directory, 3)
    shutil.rmtree(run_directory / "bidirectional")
    assert "test BLEU" in run_recipe(
        SCRIPT, OPTIONS, "--splits test", data_directory, run_directory, TRAIN_FLAGS
    )

    assert not (run_directory / "bidirectional").exists()
    actual, expected = (
        filter_used_weights(load_checkpoint(path)["model"]) for path in (run_directory, reference_directory)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_rejects_different_dictionaries(data_directory, tmp_path):
    data_directory = shutil.copytree(data_directory, tmp_path / "data")
    with (data_directory / "bin/dict.eng.txt").open("a") as file:
        file.write("extra 1\n")
    output = run_recipe(SCRIPT, OPTIONS, data_directory, tmp_path / "run", succeeds=False)
    assert "needs a joint dictionary" in output and "dict.eng.txt differ" in output
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("script", "update_count", "flags", "expected"),
    [
        ("iwslt/lstm", "5", "", "needs a model with --share-all-embeddings"),
        (SCRIPT, "5", "--restore-file=other.pt", "cannot be combined with --restore-file"),
        (SCRIPT, "-5", "", "must be a non-negative integer, not -5"),
    ],
)
def test_rejects_invalid_combination(script, update_count, flags, expected, data_directory, tmp_path):
    arguments = [f"--bidirectional-updates {update_count}", data_directory, tmp_path / "run", flags]
    assert expected in run_recipe(script, *arguments, succeeds=False)
    assert not (tmp_path / "run").exists()

"""Kills, full disks and reruns. KILLS sets the number of kills."""

import os
import random
import resource
import shutil
import time
from functools import partial

import pytest
import torch

from tests.helpers.commands import filter_used_weights
from tests.helpers.forked_training import (
    CRITERION_FLAGS,
    assert_identical,
    start_training,
    train_and_get_state,
)

KILL_COUNT = int(os.environ.get("KILLS", 2))
# Three updates per epoch, each saved under up to three names.
SAVE_FLAGS = "--dropout 0.2 --max-tokens 100000 --batch-size 24 --train-subset test --update-freq 2"
SAVE_FLAGS += " --save-interval-updates 1 --keep-interval-updates 1"


def read_saved_update_count(directory):
    """Load every checkpoint in `directory`, and return the update count of checkpoint_last.pt."""
    checkpoints = {path.name: torch.load(path) for path in directory.glob("*.pt")}
    last = checkpoints.get("checkpoint_last.pt")
    return last["optimizer_history"][-1]["num_updates"] if last else 0


def wait_until_logged(text, process):
    while process.is_alive() and not (process.log.exists() and text in process.log.read_text()):
        time.sleep(0.001)


@pytest.mark.parametrize("criterion", CRITERION_FLAGS)
def test_resume_after_sigkill_matches_uninterrupted_run(data_directory, tmp_path, criterion):
    flags, rng = (
        f"{CRITERION_FLAGS[criterion]} {SAVE_FLAGS} --max-update {4 * KILL_COUNT + 1}",
        random.Random(1),
    )
    start_time = time.monotonic()
    uninterrupted = train_and_get_state(data_directory, tmp_path / "uninterrupted", flags)
    update_time = (time.monotonic() - start_time) / uninterrupted["updates"]

    directory, saved_count = tmp_path / "killed", 0
    for kill_index in range(KILL_COUNT):
        process = start_training(data_directory, directory, flags, name=f"kill{kill_index}")
        # Every other kill interrupts the copies that follow a save.
        wait_until_logged("Finished saving" if kill_index % 2 else "Start iterating", process)
        time.sleep(rng.uniform(0, 0.002 if kill_index % 2 else 2 * update_time))
        process.kill()
        process.join()
        previous_count, saved_count = saved_count, read_saved_update_count(directory)
        assert saved_count >= previous_count + process.log.read_text().count("Saved checkpoint")

    assert_identical(train_and_get_state(data_directory, directory, flags), uninterrupted)
    best = [
        torch.load(run_directory / "checkpoint_best.pt")["model"]
        for run_directory in (directory, tmp_path / "uninterrupted")
    ]
    assert_identical(*map(filter_used_weights, best))
    assert not list(directory.glob("*.tmp"))


def limit_file_size(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def limit_file_size_after_save(size):
    """Simulate a disk that fills between a save and its copies."""
    original_copy = shutil.copyfileobj
    shutil.copyfileobj = lambda *files: (limit_file_size(size), original_copy(*files))


@pytest.mark.parametrize("criterion", CRITERION_FLAGS)
def test_resume_after_full_disk_matches_uninterrupted_run(data_directory, tmp_path, criterion):
    flags, directory = f"{CRITERION_FLAGS[criterion]} {SAVE_FLAGS} --max-update", tmp_path / "full"
    train_and_get_state(data_directory, directory, f"{flags} 2")
    size_limit = (directory / "checkpoint_last.pt").stat().st_size // 2
    for setup_hook in (limit_file_size, limit_file_size_after_save):
        error = train_and_get_state(
            data_directory, directory, f"{flags} 4", partial(setup_hook, size_limit), succeeds=False
        )
        assert error.startswith("fairseq-train: error: cannot write") and "File too large" in error
        assert read_saved_update_count(directory) == 2
        assert not list(directory.glob("*.tmp"))
    assert_identical(
        train_and_get_state(data_directory, directory, f"{flags} 4"),
        train_and_get_state(data_directory, tmp_path / "uninterrupted", f"{flags} 4"),
    )


@pytest.mark.parametrize("limit", ["--max-update 2", "--stop-time-hours 1e-9"])
def test_rerun_of_finished_run_takes_no_update(data_directory, tmp_path, limit):
    flags = f"{CRITERION_FLAGS['vat_kl']} {limit}"
    first = train_and_get_state(data_directory, tmp_path, flags)
    assert_identical(train_and_get_state(data_directory, tmp_path, flags), first)
    assert f"has reached its {limit.split()[0]}" in (tmp_path / "run.log").read_text()


# Maximizing the loss makes every epoch count as a regression.
REGRESSION_FLAGS = "--train-subset test --maximize-best-checkpoint-metric"


def test_early_stopping_count_is_restored_unless_criterion_or_directory_changes(data_directory, tmp_path):
    flags, directory = (
        f"{CRITERION_FLAGS['adv_ce']} {REGRESSION_FLAGS} --patience 3 --max-epoch",
        tmp_path / "resumed",
    )
    uninterrupted = train_and_get_state(data_directory, tmp_path / "uninterrupted", f"{flags} 9")
    assert "early stop" in (tmp_path / "uninterrupted/run.log").read_text()
    train_and_get_state(data_directory, directory, f"{flags} 3")
    for _ in range(2):
        assert_identical(train_and_get_state(data_directory, directory, f"{flags} 9"), uninterrupted)
    child = train_and_get_state(
        data_directory, tmp_path / "child", f"{flags} 9 --restore-file '{directory / 'checkpoint_last.pt'}'"
    )
    assert child["updates"] == 2 * uninterrupted["updates"]
    assert (
        train_and_get_state(data_directory, directory, f"{flags} 9 --criterion vat_kl")["updates"]
        == 2 * uninterrupted["updates"]
    )


@pytest.mark.parametrize("stop", ["--max-epoch 2", "--max-epoch 3", "--max-update 7"])
def test_plateau_schedule_is_restored_on_resume(data_directory, tmp_path, stop):
    flags = (
        f"{CRITERION_FLAGS['adv_ce']} {REGRESSION_FLAGS} --lr-scheduler reduce_lr_on_plateau --lr-patience 1"
    )
    flags += " --max-tokens 100000 --batch-size 56 --max-epoch 6"
    uninterrupted = train_and_get_state(data_directory, tmp_path / "uninterrupted", flags)
    assert uninterrupted["lr"] == pytest.approx(3e-5)
    train_and_get_state(data_directory, tmp_path / "resumed", f"{flags} {stop}")
    assert_identical(train_and_get_state(data_directory, tmp_path / "resumed", flags), uninterrupted)


@pytest.mark.parametrize("stop", [5, 6])
def test_resume_keeps_batches_of_shuffled_training_set(data_directory, tmp_path, stop):
    flags = (
        f"{CRITERION_FLAGS['adv_ce']} --max-tokens 100000 --batch-size 304 --disable-validation --max-update"
    )
    uninterrupted = train_and_get_state(data_directory, tmp_path / "uninterrupted", f"{flags} 8")
    train_and_get_state(data_directory, tmp_path / "resumed", f"{flags} {stop}")
    assert torch.load(tmp_path / "resumed/checkpoint_last.pt")["extra_state"]["train_iterator"]["epoch"] > 1
    assert_identical(train_and_get_state(data_directory, tmp_path / "resumed", f"{flags} 8"), uninterrupted)

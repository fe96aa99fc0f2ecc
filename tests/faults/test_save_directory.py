"""A command never overwrites, or passes for, another run in its --save-dir."""

import shutil

import pytest
from filelock import FileLock

from fairseq_advreg.patches.save_directory import LOCK_FILE_NAME
from tests.helpers.forked_training import CRITERION_FLAGS, assert_identical, train_and_get_state

FLAGS = f"{CRITERION_FLAGS['adv_ce']} --train-subset test --disable-validation"
RESET_FLAGS = "--reset-optimizer --reset-dataloader --reset-meters --reset-lr-scheduler"


@pytest.fixture(scope="module")
def parent_directory(data_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("parent")
    train_and_get_state(data_directory, directory, f"{FLAGS} --max-update 2")
    return directory


@pytest.fixture
def run_directory(parent_directory, tmp_path):
    return shutil.copytree(parent_directory, tmp_path / "run")


def assert_rejected(data_directory, directory, flags, expected_message):
    contents = {path: path.read_bytes() for path in directory.glob("*.pt")}
    error = train_and_get_state(data_directory, directory, f"{FLAGS} {flags}", succeeds=False)
    assert error.startswith("fairseq-train: error: ") and expected_message in error
    assert {path: path.read_bytes() for path in directory.glob("*.pt")} == contents


@pytest.mark.parametrize("has_restore_file", [True, False])
def test_repeated_reset_command_resumes(data_directory, parent_directory, tmp_path, has_restore_file):
    flags = f"{FLAGS} {RESET_FLAGS}"
    if has_restore_file:
        flags += f" --restore-file {parent_directory / 'checkpoint_last.pt'}"
    else:
        for name in ("uninterrupted", "resumed"):
            shutil.copytree(parent_directory, tmp_path / name)
    expected = train_and_get_state(data_directory, tmp_path / "uninterrupted", f"{flags} --max-update 3")
    for limit in (1, 3, 2):  # starting over would end the last command at update 2
        actual = train_and_get_state(data_directory, tmp_path / "resumed", f"{flags} --max-update {limit}")
    assert_identical(actual, expected)


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--max-update 4 --criterion vat_kl --seed 2", "it has --seed 1, not 2"),
        ("--max-update 2 --criterion vat_kl", "nothing would be trained with --criterion vat_kl"),
        ("--max-update 2 --adv-epsilon 0.5", "--adv-epsilon 0.5 (was 0.3)"),
        ("--max-update 4 -s eng -t qaa", "translates qaa to eng, not eng to qaa"),
        ("--max-update 4 --restore-file {parent}/checkpoint_last.pt --reset-optimizer", "would overwrite it"),
        ("--max-update 4 --write-checkpoints-asynchronously", "asynchronously is not supported"),
    ],
)
def test_second_experiment_is_rejected(
    data_directory, parent_directory, run_directory, flags, expected_message
):
    assert_rejected(data_directory, run_directory, flags.format(parent=parent_directory), expected_message)


def test_second_experiment_keeps_best_checkpoint_without_last(data_directory, run_directory):
    (run_directory / "checkpoint_last.pt").rename(run_directory / "checkpoint_best.pt")
    assert_rejected(data_directory, run_directory, "--max-update 2 --seed 2", "no checkpoint_last.pt")


def test_concurrent_run_is_rejected(data_directory, run_directory):
    with FileLock(run_directory / LOCK_FILE_NAME):
        assert_rejected(data_directory, run_directory, "--max-update 4", "another process is training")


def test_finished_run_accepts_moved_data_and_other_logging_flags(data_directory, run_directory, tmp_path):
    (tmp_path / "link").symlink_to(data_directory)
    flags = f"{FLAGS} --max-update 2 --log-interval 7 -s qaa -t eng"
    assert train_and_get_state(tmp_path / "link", run_directory, flags)["updates"] == 2

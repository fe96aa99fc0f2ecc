"""Run fairseq-train until it has finished once."""

from pathlib import Path

from recipes.runner.flags import Command
from recipes.runner.processes import run_with_log

LOG_FILE_NAME = "train.log"
COMPLETION_FILE_NAME = "train.done"
# By default, glibc returns each backward pass's memory to the kernel, and the next pass page-faults on it.
MALLOC_ENVIRONMENT = {"MALLOC_TRIM_THRESHOLD_": "4000000000", "MALLOC_MMAP_THRESHOLD_": "4000000000"}


def has_checkpoints(save_directory: Path) -> bool:
    """Return whether fairseq-train has saved a checkpoint in `save_directory`."""
    return any(save_directory.glob("checkpoint*.pt"))


def has_hypotheses(save_directory: Path) -> bool:
    """Return whether a split has been decoded. The checkpoints may have been deleted since."""
    return any(save_directory.glob("*.hyp"))


def is_trained(save_directory: Path) -> bool:
    """Return whether training in `save_directory` has finished and its result still exists."""
    is_complete = (save_directory / COMPLETION_FILE_NAME).exists()
    return has_hypotheses(save_directory) or (is_complete and has_checkpoints(save_directory))


def run_training(command: Command, save_directory: Path) -> None:
    """Start or resume the fairseq-train `command`, and record its completion in `save_directory`."""
    (save_directory / COMPLETION_FILE_NAME).unlink(missing_ok=True)
    if not has_checkpoints(save_directory):
        (save_directory / LOG_FILE_NAME).unlink(missing_ok=True)
    print(f"{save_directory}: training; the log is {LOG_FILE_NAME} in that directory")
    run_with_log(command, save_directory / LOG_FILE_NAME, MALLOC_ENVIRONMENT)
    (save_directory / COMPLETION_FILE_NAME).touch()

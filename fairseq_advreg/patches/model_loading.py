"""Check that a checkpoint is decoded with its own vocabularies, in its own direction."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils
from fairseq.tasks.translation import TranslationTask

from fairseq_advreg.checkpoint import check_direction, describe_vocabulary_mismatch, get_entry
from fairseq_advreg.errors import InvalidCheckpointError
from fairseq_advreg.patches.registry import create_wrapper_patch
from fairseq_advreg.utils import override_attribute


def _load_ensemble(
    original: Callable,
    filenames: list[str],
    arg_overrides: dict[str, Any] | None = None,
    task: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Check each checkpoint. fairseq compares only the shapes of the embeddings."""
    load_file, unchecked = checkpoint_utils.load_checkpoint_to_cpu, {}

    def load_and_check(path: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        state = load_file(path, *args, **kwargs)
        if Path(path) in map(Path, filenames):  # not a parent that a model loads while it is built
            metadata = {key: state.get(key) or {} for key in ("cfg", "extra_state")}
            if task is None:
                unchecked[path] = metadata
            else:
                _check_checkpoint(path, metadata, task)
        return state

    with override_attribute(checkpoint_utils, "load_checkpoint_to_cpu", load_and_check):
        models, cfg, loaded_task = original(filenames, arg_overrides, task, *args, **kwargs)
    for path, metadata in unchecked.items():
        _check_checkpoint(path, metadata, loaded_task)
    return models, cfg, loaded_task


def _check_checkpoint(path: str, checkpoint: dict[str, Any], task: Any) -> None:
    if not isinstance(task, TranslationTask):
        return
    check_direction(
        path, checkpoint, task, "pass the checkpoint's languages as --source-lang and --target-lang"
    )
    if mismatch := describe_vocabulary_mismatch(path, get_entry(checkpoint["extra_state"]), task):
        raise InvalidCheckpointError(f"{mismatch}; use the data directory that it was trained on")


PATCHES = (
    create_wrapper_patch(
        "Reject decoding with another dictionary or in the opposite direction",
        "all",
        (checkpoint_utils, "load_model_ensemble_and_task", _load_ensemble),
    ),
)

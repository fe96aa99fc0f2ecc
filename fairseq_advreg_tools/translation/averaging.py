"""Averaging of checkpoints, and removal of the state that only training needs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from fairseq_advreg.checkpoint import KEY, get_entry, load_checkpoint_file, read_languages
from fairseq_advreg.errors import FatalError
from fairseq_advreg_tools.errors import CheckpointError

Checkpoint = dict[str, Any]

# The decoder matrices of runs with different initializations are nearly orthogonal.
_MIN_COSINE_SIMILARITY = 0.2
_DECODING_ENTRY_KEYS = ("format_version", "words", "languages")


def average_checkpoints(paths: Sequence[Path]) -> Checkpoint:
    """Return the first checkpoint with the mean weights of all, and without its optimizer and critic.

    Raises:
        CheckpointError: A file is unreadable, or is of another model or run than the first.
    """
    checkpoints = list(map(_load_checkpoint, paths))
    first = checkpoints[0]
    for path, checkpoint in zip(paths[1:], checkpoints[1:], strict=True):
        if difference := _describe_difference(first, checkpoint):
            raise CheckpointError(f"cannot average {paths[0]} and {path}: {difference}")
    weights, means_by_view = first["model"], {}
    for name, weight in weights.items() if len(paths) > 1 else ():
        # Tied weights stay tied, so that the file stores them once.
        view = weight.data_ptr(), weight.shape, weight.stride()
        if weight.is_floating_point() and view not in means_by_view:
            values = torch.stack([checkpoint["model"][name].float() for checkpoint in checkpoints])
            means_by_view[view] = values.mean(dim=0)
        weights[name] = means_by_view.get(view, weight)

    first.pop("last_optimizer_state", None)
    extra_state = first["extra_state"]
    for key in ("ema", "ema_fp32_params"):
        extra_state.pop(key, None)
    if entry := get_entry(extra_state):
        extra_state[KEY] = {key: entry[key] for key in _DECODING_ENTRY_KEYS if key in entry}
    return first


def get_languages(checkpoint: Checkpoint) -> tuple[str, str] | None:
    """Return the source and target language, or None if the checkpoint does not record them."""
    args = checkpoint.get("args")  # fairseq before 0.10.2
    languages = read_languages(
        {"cfg": checkpoint.get("cfg") or {"task": args}, "extra_state": checkpoint["extra_state"]}
    )
    return (languages[0], languages[1]) if languages else None


def _load_checkpoint(path: Path) -> Checkpoint:
    try:
        checkpoint = load_checkpoint_file(path)
        get_entry(checkpoint.setdefault("extra_state", {}))
    except FatalError as error:
        raise CheckpointError(str(error)) from error
    return checkpoint


def _describe_difference(first: Checkpoint, second: Checkpoint) -> str | None:
    shapes = [{name: weight.shape for name, weight in state["model"].items()} for state in (first, second)]
    if shapes[0] != shapes[1]:
        return "their architectures or sizes differ"
    vocabularies = [get_entry(state["extra_state"]).get("words") for state in (first, second)]
    if all(vocabularies) and vocabularies[0] != vocabularies[1]:
        return "their vocabularies differ"
    if get_languages(first) != get_languages(second):
        return "their languages differ"
    similarities = [
        torch.cosine_similarity(weight.flatten().float(), second["model"][name].flatten().float(), dim=0)
        for name, weight in first["model"].items()
        if name.startswith("decoder.") and weight.dim() == 2
    ]
    if similarities and torch.stack(similarities).median() < _MIN_COSINE_SIMILARITY:
        return "their weights are unrelated, as those of separate runs are"
    return None

"""Patches to the options of fairseq's translation tasks that crash."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from fairseq.data import LanguagePairDataset, bucket_pad_length_dataset
from fairseq.models.bart import BARTModel
from fairseq.tasks.translation_from_pretrained_bart import TranslationFromPretrainedBARTTask

from fairseq_advreg.patches.registry import Patch, create_wrapper_patch, wrap_attribute
from fairseq_advreg.utils import override_attribute


def _initialize_bart_task(
    original: Callable, task: Any, args: Any, *dictionaries: Any, **kwargs: Any
) -> None:
    """Set `args`, which the task reads although its base class stores only `cfg`."""
    original(task, args, *dictionaries, **kwargs)
    task.args = task.cfg


def _set_beam_size(original: Callable, model: BARTModel, beam: int) -> None:
    """Leave a model that is being trained unchanged by the generator of --eval-bleu.

    Its attention would take every `beam` sentences of a training batch for the hypotheses of one source.
    """
    if not model.training:
        original(model, beam)


def _patch_bart() -> None:
    wrap_attribute(TranslationFromPretrainedBARTTask, "__init__", _initialize_bart_task)
    if hasattr(BARTModel, "set_beam_size"):
        wrap_attribute(BARTModel, "set_beam_size", _set_beam_size)


def _get_buckets(_original: Callable, sizes: np.ndarray, num_buckets: int) -> np.ndarray:
    """Replace a call of `np.percentile` with `interpolation`, an argument that numpy removed."""
    return np.unique(np.percentile(sizes, np.linspace(0, 100, num_buckets + 1), method="lower")[1:])


def _initialize_dataset(original: Callable, dataset: LanguagePairDataset, *args: Any, **kwargs: Any) -> None:
    """Provide `np.compat.long`, which numpy removed."""
    with override_attribute(np, "compat", SimpleNamespace(long=int)):
        original(dataset, *args, **kwargs)


PATCHES = (
    Patch("Let --task translation_from_pretrained_bart train, also with --eval-bleu", "all", _patch_bart),
    create_wrapper_patch(
        "Let --num-batch-buckets work on current numpy",
        "all, on numpy 2",
        (bucket_pad_length_dataset, "get_buckets", _get_buckets),
        (LanguagePairDataset, "__init__", _initialize_dataset),
    ),
)

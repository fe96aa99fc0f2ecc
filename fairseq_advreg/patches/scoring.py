"""Patches to validation BLEU, and to the references that fairseq-generate prints and scores."""

from collections import deque
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils, utils
from fairseq.data import data_utils
from fairseq.scoring.bleu import SacrebleuScorer
from fairseq.scoring.chrf import ChrFScorer
from fairseq.tasks.translation import TranslationTask
from sacrebleu.metrics import BLEUScore
from torch import Tensor

from fairseq_advreg.patches.registry import create_wrapper_patch
from fairseq_advreg.validation import UNKNOWN_IN_REFERENCE, score_batch
from fairseq_advreg_tools.errors import ConfigurationError, DataError
from fairseq_advreg_tools.fileio import read_lines
from fairseq_advreg_tools.pipeline import Pipeline

ESCAPED_UNKNOWN_TOKEN = "<<unk>>"


def _compute_validation_bleu(
    _original: Callable, task: TranslationTask, generator: Any, sample: dict[str, Any], model: Any
) -> BLEUScore:
    """Choose the tokenizer by script. fairseq's makes a Chinese or Thai sentence one token, so BLEU is 0."""
    marker, is_tokenized = task.cfg.eval_bleu_remove_bpe, task.cfg.eval_tokenized_bleu
    return score_batch(task, generator, sample, model, subword_marker=marker, is_tokenized=is_tokenized).bleu


def _add_string(original: Callable, scorer: Any, ref: str, pred: str) -> None:
    """Count an unknown word that could not be restored as one token. sacrebleu splits <<unk>> into five."""
    original(scorer, ref.replace(ESCAPED_UNKNOWN_TOKEN, UNKNOWN_IN_REFERENCE), pred)


class ReferenceRestorer:
    """Puts a prepared dataset's own tokens in place of <unk>, which also hides where a word ends.

    fairseq-generate translates a batch, and then formats each of its references once, in order,
    with `escape_unk`. That identifies the sentence.
    """

    def __init__(self, task: TranslationTask) -> None:
        self._task, self._dictionary = task, task.target_dictionary
        self._sentence_ids: deque[int] = deque()
        self._run_inference, self._format_tokens = task.inference_step, self._dictionary.string

    def run_inference(self, generator: Any, models: Any, sample: Any, *args: Any, **kwargs: Any) -> Any:
        if sample.get("target") is not None and "id" in sample and len(self._task.datasets) == 1:
            self._sentence_ids = deque(sample["id"].tolist())
            # Not earlier, because data workers may receive the dictionary as a pickle.
            self._dictionary.string = self._format_reference
        return self._run_inference(generator, models, sample, *args, **kwargs)

    def _format_reference(
        self,
        tensor: Tensor,
        bpe_symbol: str | None = None,
        escape_unk: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> str:
        if escape_unk and self._sentence_ids:
            sentence_id = self._sentence_ids.popleft()
            if self._dictionary.unk() in tensor and (tokens := self._read_tokens(sentence_id)):
                indices = [*map(self._dictionary.index, tokens), self._dictionary.eos()]
                if indices == tensor.tolist():  # false if other text was binarized into this directory
                    return data_utils.post_process(" ".join(tokens), bpe_symbol)
        return self._format_tokens(tensor, bpe_symbol, escape_unk, *args, **kwargs)

    def _read_tokens(self, sentence_id: int) -> list[str]:
        pipeline, lines = self._prepared_text
        if pipeline is None or sentence_id >= len(lines):
            return []
        return pipeline.split_subwords(lines[sentence_id], "target").split()

    @cached_property
    def _prepared_text(self) -> tuple[Pipeline | None, list[str]]:
        cfg, (split,) = self._task.cfg, self._task.datasets
        try:
            directory = Path(utils.split_paths(cfg.data)[0]).resolve().parent
            pipeline = Pipeline(directory, cfg.source_lang, cfg.target_lang)
            return pipeline, read_lines(pipeline.dataset.get_text_path(split, cfg.target_lang))
        except (ConfigurationError, DataError, OSError):
            return None, []  # the data did not come from `prepare`


def _load_ensemble(original: Callable, *args: Any, **kwargs: Any) -> Any:
    """Install a `ReferenceRestorer`. fairseq-generate passes its task here, by keyword."""
    if isinstance(task := kwargs.get("task"), TranslationTask):
        task.inference_step = ReferenceRestorer(task).run_inference
    return original(*args, **kwargs)


PATCHES = (
    create_wrapper_patch(
        "Compute validation BLEU by character in scripts without spaces",
        "all",
        (TranslationTask, "_inference_with_bleu", _compute_validation_bleu),
    ),
    create_wrapper_patch(
        "Keep unknown words from inflating the reference length",
        "all",
        (checkpoint_utils, "load_model_ensemble", _load_ensemble),
        (SacrebleuScorer, "add_string", _add_string),
        (ChrFScorer, "add_string", _add_string),
    ),
)

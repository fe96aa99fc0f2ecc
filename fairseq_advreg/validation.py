"""Translate a validation batch and score it, for --eval-bleu and --task lac."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import sacrebleu
from fairseq.tasks.translation import TranslationTask
from sacrebleu.metrics import BLEUScore
from torch import Tensor

from fairseq_advreg_tools.evaluation.metrics import choose_bleu_tokenizer

logger = logging.getLogger(__name__)

# One character each, which never match: fairseq's long placeholders would match in character n-grams.
UNKNOWN_IN_HYPOTHESIS, UNKNOWN_IN_REFERENCE = "\ue000", "\ue001"
SUBWORD_MARKER = "@@ "

_bleu_tokenizers: WeakKeyDictionary[TranslationTask, str] = WeakKeyDictionary()


@dataclass(frozen=True)
class ScoredBatch:
    hypotheses: list[str]
    references: list[str]
    bleu: BLEUScore


def score_batch(
    task: TranslationTask,
    generator: Any,
    sample: Mapping[str, Any],
    model: Any,
    *,
    subword_marker: str | None,
    is_tokenized: bool,
) -> ScoredBatch:
    """Translate `sample`, and compute BLEU with the tokenizer that suits the task's validation references.

    Args:
        subword_marker: The value of --eval-bleu-remove-bpe. None keeps subwords in a script with spaces.
        is_tokenized: Whether text with spaces is scored without further tokenization.
    """
    # mBART's generator ends a sentence with a language tag, which would always match.
    ignored_indices = {task.tgt_dict.pad(), *getattr(generator, "symbols_to_strip_from_output", ())}

    def decode_tokens(tokens: Tensor, marker: str | None, unknown: str = UNKNOWN_IN_REFERENCE) -> str:
        text = task.tgt_dict.string(
            tokens.tolist(), marker, extra_symbols_to_ignore=ignored_indices, unk_string=unknown
        )
        return task.tokenizer.decode(text) if task.tokenizer else text

    if task not in _bleu_tokenizers:
        targets = _list_validation_targets(task) or sample["target"]
        texts = [decode_tokens(tokens, subword_marker or SUBWORD_MARKER) for tokens in targets]
        _bleu_tokenizers[task] = choose_bleu_tokenizer(texts, is_tokenized)
        logger.info("validation BLEU uses sacrebleu's tokenizer %r", _bleu_tokenizers[task])
    tokenizer = _bleu_tokenizers[task]
    if tokenizer not in ("none", "13a"):
        subword_marker = subword_marker or SUBWORD_MARKER  # its characters would count as matches

    results = task.inference_step(generator, [model], sample)
    hypotheses = [
        decode_tokens(beams[0]["tokens"], subword_marker, UNKNOWN_IN_HYPOTHESIS) for beams in results
    ]
    references = [decode_tokens(tokens, subword_marker) for tokens in sample["target"]]
    if task.cfg.eval_bleu_print_samples:
        logger.info("example hypothesis: %s", hypotheses[0])
        logger.info("example reference: %s", references[0])
    bleu = sacrebleu.corpus_bleu(hypotheses, [references], tokenize=tokenizer, force=True)
    return ScoredBatch(hypotheses, references, bleu)


def _list_validation_targets(task: TranslationTask) -> list[Tensor]:
    """Return the targets of every loaded split but the training one. They are the same on all ranks."""
    datasets = [dataset for split, dataset in task.datasets.items() if split != task.cfg.train_subset]
    datasets = datasets or list(task.datasets.values())
    return [dataset[index]["target"] for dataset in datasets for index in range(len(dataset))]

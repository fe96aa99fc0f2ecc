"""BLEU, chrF, tokenized BLEU, chrF3 and the paired bootstrap test. All but chrF3 are sacrebleu's."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import regex
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.base import Metric
from sacrebleu.metrics.helpers import extract_char_ngrams
from sacrebleu.significance import PairedTest

from fairseq_advreg_tools.text.casing import lowercase
from fairseq_advreg_tools.text.languages import Language

_CHRF3_BETA = 3
_CHRF3_ORDERS = range(2, 7)
_BLEU_MAX_ORDER = 4
# Scripts without spaces between words. Line_Break=SA covers Thai, Lao, Khmer, Myanmar and the Tai scripts.
_SYLLABIC_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Yi}"
_UNSPACED_SCRIPTS = _SYLLABIC_SCRIPTS + r"\p{Line_Break=SA}\p{Tibetan}\p{Javanese}\p{Balinese}"
_UNSPACED_RUN = regex.compile(f"[{_UNSPACED_SCRIPTS}]+")
_SPACED_WORD = regex.compile(rf"[[\p{{L}}\p{{M}}]--[{_UNSPACED_SCRIPTS}]]+", regex.VERSION1)
_SYLLABIC_CHARACTER = regex.compile(f"[{_SYLLABIC_SCRIPTS}]")
_HAN_CHARACTER = regex.compile(r"\p{Han}")
_MIN_CHINESE_HAN_FRACTION = 0.9
# Upper bounds on the mean word length of segmented text, in code points.
_MAX_SYLLABIC_WORD_LENGTH, _MAX_ALPHABETIC_WORD_LENGTH = 2.5, 6.5


def choose_bleu_tokenizer(references: Sequence[str], is_tokenized: bool) -> str:
    """Return the name of the sacrebleu tokenizer for `references`, chosen by their script.

    Text with spaces between words gets `13a`, or `none` if `is_tokenized`. Those would make a whole clause
    one token in a script without spaces, so Chinese gets `zh`, and the other such scripts get `char`.
    Pass the whole reference set, not a batch: statistics from different tokenizers cannot be summed.

    Args:
        references: The reference sentences, without subword markers.
        is_tokenized: Whether they went through a tokenizer, which may or may not have segmented words.
    """
    text = "\n".join(references)
    default_tokenizer = "none" if is_tokenized else "13a"
    runs = _UNSPACED_RUN.findall(text)
    character_count = sum(map(len, runs))
    if not runs or character_count < len(_SPACED_WORD.findall(text)):
        return default_tokenizer
    is_syllabic = 2 * len(_SYLLABIC_CHARACTER.findall(text)) > character_count
    max_word_length = _MAX_SYLLABIC_WORD_LENGTH if is_syllabic else _MAX_ALPHABETIC_WORD_LENGTH
    has_short_runs = character_count <= max_word_length * len(runs)
    if is_tokenized and has_short_runs and len(text.split()) >= _BLEU_MAX_ORDER * len(references):
        return default_tokenizer
    is_chinese = len(_HAN_CHARACTER.findall(text)) >= _MIN_CHINESE_HAN_FRACTION * character_count
    return "zh" if is_chinese else "char"


def compute_sentence_chrf3(hypothesis: str, reference: str) -> float:
    """Return the chrF3 of Sun et al. (2021), from 0 to 100: the mean F3 over character 2- to 6-grams.

    Spaces are ignored, and a corpus score is the mean of its sentence scores. sacrebleu's chrF differs in
    both the n-gram orders and the averaging.
    """
    total = 0.0
    for order in _CHRF3_ORDERS:
        hypothesis_ngrams = extract_char_ngrams(hypothesis, order)
        reference_ngrams = extract_char_ngrams(reference, order)
        if match_count := (hypothesis_ngrams & reference_ngrams).total():
            weighted_ngram_count = _CHRF3_BETA**2 * reference_ngrams.total() + hypothesis_ngrams.total()
            total += (1 + _CHRF3_BETA**2) * match_count / weighted_ngram_count
    return 100 * total / len(_CHRF3_ORDERS)


def make_tokenized_bleu(**options: Any) -> BLEU:
    """Return the BLEU of multi-bleu.perl: no tokenization, no smoothing. `options` go to sacrebleu."""
    return BLEU(tokenize="none", smooth_method="none", force=True, **options)


def compute_tokenized_bleu(hypotheses: Sequence[str], references: Sequence[str]) -> float:
    """Return the case-sensitive corpus BLEU, from 0 to 100, of sentences that are already tokenized."""
    return make_tokenized_bleu().corpus_score(hypotheses, [references]).score


class Scorer:
    """Computes scores against the detokenized `references` of one test set."""

    def __init__(self, references: list[str], language: Language, ignore_case: bool) -> None:
        self._language, self._ignore_case = language, ignore_case
        options: dict[str, Any] = {"lowercase": ignore_case, "references": [self._normalize_case(references)]}
        tokenizer = choose_bleu_tokenizer(references, is_tokenized=False)
        self._metrics = {"bleu": BLEU(tokenize=tokenizer, force=True, **options), "chrf": CHRF(**options)}
        self._tokenized_bleu = make_tokenized_bleu(**options)
        self._signatures = {key: str(metric.get_signature()) for key, metric in self._metrics.items()}

    def score_detokenized(self, hypotheses: list[str]) -> dict[str, float]:
        """Return `bleu` and `chrf`."""
        hypotheses = self._normalize_case(hypotheses)
        return {key: metric.corpus_score(hypotheses, None).score for key, metric in self._metrics.items()}

    def score_tokenized(self, hypotheses: list[str], references: list[str]) -> dict[str, float]:
        """Return the papers' metrics, `tokenized_bleu` and `chrf3`, against tokenized `references`."""
        hypotheses, references = self._normalize_case(hypotheses), self._normalize_case(references)
        return {
            "tokenized_bleu": self._tokenized_bleu.corpus_score(hypotheses, [references]).score,
            "chrf3": statistics.fmean(map(compute_sentence_chrf3, hypotheses, references)),
        }

    def compute_p_values(self, systems: list[list[list[str]]]) -> list[dict[str, float]]:
        """Return each system's p-values for `bleu` and `chrf` against the first system, which has none.

        Args:
            systems: Detokenized hypotheses, indexed by system, seed and sentence.
        """
        p_values: list[dict[str, float]] = [{} for _ in systems]
        if len(systems) == 1:
            return p_values
        named_systems: Any = [
            ("", list(zip(*map(self._normalize_case, seeds), strict=True))) for seeds in systems
        ]
        for key, metric in self._metrics.items():
            pooled_metric: Any = _SeedPoolingMetric(metric)
            test = PairedTest(named_systems, {key: pooled_metric}, references=None, test_type="bs")
            signatures, scores = test()
            ((name, signature),) = signatures.items()
            self._signatures[key] = str(signature)
            results: list[Any] = scores[name]
            for system_p_values, result in zip(p_values[1:], results[1:], strict=True):
                # sacrebleu counts resamples with a strictly larger difference, so a tie gets its minimum p.
                is_tie = np.isclose(result.score, results[0].score, 0, 1e-9)
                system_p_values[key] = 1.0 if is_tie else result.p_value
        return p_values

    @property
    def signatures(self) -> dict[str, str]:
        """The settings of each metric. After `compute_p_values` they include the bootstrap's."""
        case = "lc" if self._ignore_case else "mixed"
        return self._signatures | {
            "tokenized_bleu": str(self._tokenized_bleu.get_signature()),
            "chrf3": f"case:{case}|beta:3|orders:2-6|space:no|mean:sentences",
        }

    def _normalize_case(self, sentences: list[str]) -> list[str]:
        # sacrebleu uses str.lower(), which maps neither Turkish İ to i nor I to ı.
        if not self._ignore_case:
            return sentences
        return [lowercase(sentence, self._language) for sentence in sentences]


class _SeedPoolingMetric:
    """Wraps a metric so that a segment is one sentence's hypotheses from all seeds, with summed statistics.

    The bootstrap then resamples sentences. Concatenating the seeds would count each sentence once per seed
    and underestimate p.
    """

    def __init__(self, metric: Metric) -> None:
        self._metric = metric

    def __getattr__(self, name: str) -> Any:
        return getattr(self._metric, name)

    def _extract_corpus_statistics(self, segments: Sequence[Sequence[str]], references: None) -> Any:
        seeds = zip(*segments, strict=True)
        return np.sum([self._metric._extract_corpus_statistics(seed, None) for seed in seeds], 0).tolist()

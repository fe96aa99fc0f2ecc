"""Statistical detection of misaligned sentences, from their lengths, final punctuation and numbers.

A pair's score is the log-likelihood ratio of "translation" against "unrelated". A shift is a range of
sources that score much higher with the targets at another offset than with their own.
"""

import math
import re
from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairseq_advreg_tools.readers.corpus import RawPair

_Scores = NDArray[np.floating]

_NEAR_OFFSETS = (1, -1, 2, -2, 3, -3, 4, -4)
_NUMBER = re.compile(r"\d{1,4}")
_CLOSING_CHARACTERS = " \"'”’»)"
_CLASS_BY_FINAL_CHARACTER = {
    character: index
    for index, characters in enumerate((".。।۔։።។။", "?？؟", "!！"), 1)
    for character in characters
}
# The prior probabilities that a translation has an unrelated length, or unrelated punctuation or numbers.
_LENGTH_OUTLIER_PROBABILITY, _CATEGORY_OUTLIER_PROBABILITY = 0.1, 0.25
# The variance of a translation's log length ratio is this constant plus 1 / length.
_BASE_VARIANCE = 0.012
# Subtracted for each shifted pair, so that noise does not accumulate over a long range.
_SHIFT_PENALTY = 0.05
# Bounds the evidence from one pair, so that a few outliers cannot make a shift.
_MAX_PAIR_GAIN = 3.0
# The total gain must exceed log(pair count) by this much.
_SIGNIFICANCE_MARGIN = 8.0
# Published corpora have short shifts, such as 70 lines in IWSLT14's test set. One is tolerated if it is below
# both limits and ends before the corpus does.
_MIN_SHIFT_LENGTH, _MIN_SHIFT_FRACTION = 100, 0.1
_END_MARGIN = 10
_MIN_CROSS_CORRELATION_LENGTH = 30
# Lengths are evidence of unrelated files only with many sentences of varied length, unlike a word list.
_MIN_CORRELATION_PAIR_COUNT, _MIN_MEDIAN_LENGTH, _MIN_LOG_LENGTH_DEVIATION = 100, 20, 0.2
_MIN_CORRELATION = 0.2


@dataclass(frozen=True)
class Shift:
    """The sources from index `start` up to `stop` match the targets whose index is `offset` higher."""

    start: int
    stop: int
    offset: int

    @property
    def first_index(self) -> int:
        """The estimated index of the first misaligned pair."""
        return max(0, self.start + min(0, self.offset))


class AlignmentModel:
    """Scores the sources of `pairs` against their targets at any offset."""

    def __init__(self, pairs: Iterable[RawPair]) -> None:
        values = array("i")
        for source, target in pairs:
            values.extend(_extract_features(source) + _extract_features(target))
        features = np.frombuffer(values, np.intc).reshape(-1, 2, 3).T  # Feature, side, pair.
        self._lengths, self._categories = features[0], features[1:]
        self._pair_count = self._lengths.shape[1]
        self._is_nonblank = self._lengths > 0
        log_lengths = np.log(np.maximum(self._lengths, 1), dtype=np.float32)
        means = [
            side[mask].sum() / max(1, int(mask.sum()))
            for side, mask in zip(log_lengths, self._is_nonblank, strict=True)
        ]
        self._log_lengths: _Scores = (log_lengths - np.array(means, np.float32)[:, None]) * self._is_nonblank
        self._typical_length = math.exp(max(means))

    def find_shift(self) -> Shift | None:
        """Return the first significant shift, or None."""
        if self._pair_count <= max(_NEAR_OFFSETS):
            return None
        threshold = math.log(self._pair_count) + _SIGNIFICANCE_MARGIN
        min_length = min(_MIN_SHIFT_LENGTH, _MIN_SHIFT_FRACTION * self._pair_count)
        unshifted_scores = self._score_pairs(0)
        shifts = []
        for offset in {*_NEAR_OFFSETS, self._find_distant_offset(unshifted_scores)} - {0}:
            scores = self._score_pairs(offset)
            start, stop, gain = _find_max_subarray(
                np.minimum(scores - unshifted_scores, _MAX_PAIR_GAIN) - _SHIFT_PENALTY
            )
            # A distant offset is the best of many, and repetitive text such as verse matches some by chance.
            min_score = threshold / 2 if offset in _NEAR_OFFSETS else 4 * threshold
            is_significant = gain > threshold and scores[start:stop].sum() > min_score
            if is_significant and (stop - start >= min_length or stop > self._pair_count - _END_MARGIN):
                shifts.append((gain, Shift(start, stop, offset)))
        if not shifts:
            return None
        # Neighboring sentences are similar, so a wrong offset may also gain within a shifted range.
        first_stop = min(shift.stop for _, shift in shifts)
        return max((entry for entry in shifts if entry[1].start < first_stop), key=lambda entry: entry[0])[1]

    def has_unrelated_lengths(self) -> bool:
        """Return whether the lengths of the two sides are uncorrelated, as after sorting one file."""
        is_complete = self._is_nonblank.all(0)
        log_lengths = self._log_lengths[:, is_complete]
        return bool(
            is_complete.sum() >= _MIN_CORRELATION_PAIR_COUNT
            and np.median(self._lengths[:, is_complete], 1).max() >= _MIN_MEDIAN_LENGTH
            and log_lengths.std(1).min() >= _MIN_LOG_LENGTH_DEVIATION
            and np.corrcoef(log_lengths)[0, 1] < _MIN_CORRELATION
        )

    def _score_pairs(self, offset: int) -> _Scores:
        """Return each source's score with the target at `offset`: 0 if either is blank or absent."""
        sources = slice(max(0, -offset), self._pair_count - max(0, offset))
        targets = slice(max(0, offset), self._pair_count - max(0, -offset))
        source_lengths, target_lengths = self._log_lengths[0, sources], self._log_lengths[1, targets]
        variance = _BASE_VARIANCE + np.exp(-(source_lengths + target_lengths) / 2) / self._typical_length
        unrelated_variance = np.maximum(self._log_lengths[1].var(), variance)
        length_ratio = np.sqrt(unrelated_variance / variance) * np.exp(
            np.minimum(
                (target_lengths**2 / unrelated_variance - (target_lengths - source_lengths) ** 2 / variance)
                / 2,
                math.log(self._pair_count),
            )
        )
        ratio = _LENGTH_OUTLIER_PROBABILITY + (1 - _LENGTH_OUTLIER_PROBABILITY) * length_ratio
        for categories in self._categories:
            frequencies = np.bincount(categories.ravel()) / categories.size
            source_categories = categories[0, sources]
            match_ratio = (source_categories == categories[1, targets]) / frequencies[source_categories]
            ratio *= _CATEGORY_OUTLIER_PROBABILITY + (1 - _CATEGORY_OUTLIER_PROBABILITY) * match_ratio
        scores = np.zeros(self._pair_count, np.float32)
        scores[sources] = np.log(ratio) * (self._is_nonblank[0, sources] & self._is_nonblank[1, targets])
        return scores

    def _find_distant_offset(self, unshifted_scores: _Scores) -> int:
        """Return the offset that maximizes the length correlation of the worst-scoring range."""
        start, stop, _ = _find_max_subarray(-unshifted_scores)
        if stop - start < _MIN_CROSS_CORRELATION_LENGTH:
            return 0
        size = 1 << (self._pair_count + stop - start).bit_length()
        source_spectrum = np.fft.rfft(self._log_lengths[0, start:stop], size)
        correlations = np.fft.irfft(np.fft.rfft(self._log_lengths[1], size) * source_spectrum.conj(), size)
        index = int(correlations.argmax())
        offset = (index if index < self._pair_count else index - size) - start
        return offset if abs(offset) < self._pair_count else 0


def _extract_features(sentence: str) -> tuple[int, int, int]:
    """Return the length, the class of the final punctuation, and the first number plus 1 (0 for none)."""
    number = _NUMBER.search(sentence)
    final_class = _CLASS_BY_FINAL_CHARACTER.get(sentence.rstrip(_CLOSING_CHARACTERS)[-1:], 0)
    return len(sentence), final_class, int(number[0]) + 1 if number else 0


def _find_max_subarray(values: _Scores) -> tuple[int, int, float]:
    """Return the start, stop and sum of the contiguous range of `values` with the largest sum."""
    sums = np.concatenate([[0], np.cumsum(values, dtype=np.float64)])
    stop = int((sums - np.minimum.accumulate(sums)).argmax())
    start = int(sums[: stop + 1].argmin())
    return start, stop, float(sums[stop] - sums[start])

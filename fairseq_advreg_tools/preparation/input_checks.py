"""Statistical checks that reject misaligned, swapped or already processed input before it is tokenized."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import regex

from fairseq_advreg_tools.dataset import PrepareConfig
from fairseq_advreg_tools.errors import DataError
from fairseq_advreg_tools.readers.alignment import AlignmentModel
from fairseq_advreg_tools.readers.corpus import Corpus, RawPair, sample_rows
from fairseq_advreg_tools.text.language_markers import find_language_side

# A pattern, and the sed expression that removes it, by segmentation tool.
_SUBWORD_MARKERS = {
    "BPE": (regex.compile(r"\w@@ \w"), "s/@@ //g"),
    "SentencePiece": (regex.compile(r"(^| )▁\w"), "s/ //g; s/▁/ /g"),
    "WordPiece": (regex.compile(r"\w ##\w"), "s/ ##//g"),
}
# Moses's escapes, as separate tokens. Untokenized HTML has no space before or after them.
_ESCAPED_TOKEN = regex.compile(r"\w &apos;[a-z]{1,2}\b |\w&apos; \w|(^| )&quot;( |$)| @-@ ")
_BLANK_SEARCH_RADIUS = 10
_MIN_MARKER_COUNT, _MIN_MARKER_FRACTION = 3, 0.02
_MIN_PERIOD_COUNT, _MIN_DETACHED_PERIOD_FRACTION = 10, 0.9
_MIN_PROFILE_PAIR_COUNT, _MAX_PROFILE_CHARACTERS, _MIN_SWAPPED_SIMILARITY_RATIO = 5, 20_000, 1.5


def check_corpora(corpora: Mapping[str, Corpus], config: PrepareConfig) -> None:
    """Raise DataError if any of `corpora` fails a check. The first one is the reference for the others."""
    samples = [sample_rows(corpus.pairs) for corpus in corpora.values()]
    try:
        for corpus, sample in zip(corpora.values(), samples, strict=True):
            _check_languages(corpus, sample, config)
            for side, code in enumerate(config.language_codes):
                description = f"the {code} text of {_format_file_names(corpus)}"
                sentences = [pair[side] for pair in sample]
                _check_unsegmented(sentences, description)
                if config.tokenizer != "none":
                    _check_untokenized(sentences, description)
        first_corpus, *other_corpora = corpora.values()
        for corpus, sample in zip(other_corpora, samples[1:], strict=True):
            if _have_opposite_sides(samples[0], sample):
                raise DataError(
                    f"the sides of {_format_file_names(corpus)} appear to be swapped relative to "
                    f"{_format_file_names(first_corpus)}: exchange the names of one pair of files"
                )
        for corpus in corpora.values():
            _check_alignment(corpus)
    except DataError as error:
        raise DataError(f"{error} (if the input is correct, pass --skip-input-checks)") from error


def _format_file_names(corpus: Corpus) -> str:
    return " and ".join(corpus.checksums)


def _check_languages(corpus: Corpus, sample: Sequence[RawPair], config: PrepareConfig) -> None:
    if corpus.has_verified_order:
        return
    # A variant such as hi_Latn may not use the language's usual words or script.
    is_swapped_by_language = {
        language: detected_side != side
        for side, language in enumerate(config.languages)
        if "_" not in config.language_codes[side]
        and (detected_side := find_language_side(sample, language)) is not None
    }
    if is_swapped_by_language and all(is_swapped_by_language.values()):
        language = next(iter(is_swapped_by_language))
        if len(corpus.checksums) == 1:
            raise DataError(
                f"the columns of {_format_file_names(corpus)} ({corpus.layout}) appear to be swapped: "
                f"{language.name} is in the other one; pass --source-column and --target-column"
            )
        file_name = list(corpus.checksums)[1 - config.languages.index(language)]
        raise DataError(
            f"{_format_file_names(corpus)} appear to be swapped: {file_name} contains {language.name}; "
            "exchange their names"
        )


def _check_unsegmented(sentences: Sequence[str], description: str) -> None:
    for tool_name, (pattern, sed_expression) in _SUBWORD_MARKERS.items():
        if _is_frequent(pattern, sentences):
            raise DataError(
                f"{description} is already split into {tool_name} subwords: join them with "
                f"sed '{sed_expression}', and pass --tokenizer none if the result is tokenized"
            )


def _check_untokenized(sentences: Sequence[str], description: str) -> None:
    # Only the period is evidence: French puts a space before other punctuation.
    is_detached = [sentence.endswith(" .") for sentence in sentences if sentence.endswith(".")]
    min_detached_count = max(_MIN_PERIOD_COUNT, _MIN_DETACHED_PERIOD_FRACTION * len(is_detached))
    if sum(is_detached) >= min_detached_count or _is_frequent(_ESCAPED_TOKEN, sentences):
        raise DataError(f"{description} is already tokenized: pass --tokenizer none, or the original text")


def _is_frequent(pattern: regex.Pattern, sentences: Sequence[str]) -> bool:
    match_count = sum(bool(pattern.search(sentence)) for sentence in sentences)
    return match_count >= max(_MIN_MARKER_COUNT, _MIN_MARKER_FRACTION * len(sentences))


def _have_opposite_sides(first_pairs: Sequence[RawPair], second_pairs: Sequence[RawPair]) -> bool:
    """Return whether each side of `first_pairs` resembles the other side of `second_pairs` much more."""
    if min(len(first_pairs), len(second_pairs)) < _MIN_PROFILE_PAIR_COUNT:
        return False
    first, second = (
        [_compute_trigram_profile(pair[side] for pair in pairs) for side in (0, 1)]
        for pairs in (first_pairs, second_pairs)
    )

    def compute_similarity(first_side: int, second_side: int) -> float:
        return sum(weight * second[second_side].get(key, 0) for key, weight in first[first_side].items())

    return all(
        compute_similarity(side, 1 - side) > _MIN_SWAPPED_SIMILARITY_RATIO * compute_similarity(side, side)
        for side in (0, 1)
    )


def _compute_trigram_profile(sentences: Iterable[str]) -> dict[str, float]:
    """Return the square roots of the character trigram frequencies, a vector of unit length."""
    text = " ".join(sentences)[:_MAX_PROFILE_CHARACTERS].lower()
    counts = Counter(text[index : index + 3] for index in range(len(text) - 2))
    return {trigram: math.sqrt(count / (len(text) - 2)) for trigram, count in counts.items()}


def _check_alignment(corpus: Corpus) -> None:
    model = AlignmentModel(corpus.pairs)
    if shift := model.find_shift():
        if corpus.line_numbers:
            start, stop = corpus.line_numbers[shift.first_index], corpus.line_numbers[shift.stop - 1]
            location = f"from about line {start} to line {stop}"
            radius = _BLANK_SEARCH_RADIUS
            nearby_indices = range(len(corpus.pairs))[
                max(0, shift.first_index - radius) : shift.first_index + radius
            ]
            if blank_indices := [index for index in nearby_indices if not all(corpus.pairs[index])]:
                location += f" (line {corpus.line_numbers[blank_indices[0]]} is blank on one side)"
        else:
            location = f"from about the row with {corpus.pairs[shift.first_index][0]!r:.60}"
        direction = "below" if shift.offset > 0 else "above"
        raise DataError(
            f"{_format_file_names(corpus)}: misaligned {location}: each source matches the "
            f"target {abs(shift.offset)} line(s) {direction} it; look for a blank, wrapped or missing line"
        )
    if model.has_unrelated_lengths():
        raise DataError(
            f"{_format_file_names(corpus)}: misaligned from line 1: the lengths of the two "
            "sides are uncorrelated, as if one side was sorted or shuffled, or came from another corpus"
        )

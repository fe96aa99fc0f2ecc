"""Checks a run's hypotheses against fairseq's output, and converts them to the forms that are scored."""

import html
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

from fairseq_advreg_tools.errors import DataError
from fairseq_advreg_tools.evaluation.generate_output import UNKNOWN_TOKEN, GeneratedSentence
from fairseq_advreg_tools.pipeline import Pipeline
from fairseq_advreg_tools.text.bpe import join_subwords
from fairseq_advreg_tools.text.casing import capitalize

_MOSES_ESCAPE = re.compile(r"&(apos|quot|amp|lt|gt|#91|#93|#124);")


def extract_alphanumerics(sentence: str) -> str:
    """Return a key that is independent of case, escaping, tokenization and subwords."""
    # upper() maps both Turkish ı and i to I, and NFKD separates the dot of İ.
    text = unicodedata.normalize("NFKD", html.unescape(join_subwords(sentence))).casefold().upper()
    return "".join(filter(str.isalnum, text))


def check_hypotheses(
    hypotheses: Sequence[str], path: Path, generated: dict[int, GeneratedSentence], output_path: Path
) -> None:
    """Raise DataError unless the `hypotheses` in `path` are those of fairseq's output, up to post-processing.

    Post-processing may change case, spaces and punctuation, and replace unknown tokens.
    """
    line_numbers = [
        index + 1
        for index, sentence in generated.items()
        if sentence.hypothesis is not None
        and index < len(hypotheses)
        and not _matches_hypothesis(hypotheses[index], " ".join(sentence.hypothesis))
    ]
    if line_numbers:
        raise DataError(
            f"{path} contradicts {output_path.name} on {len(line_numbers)} of {len(hypotheses)} lines, first "
            f"on line {line_numbers[0]}: it is from another decoding, or not in corpus order; extract it "
            "again, or remove the file that is out of date"
        )


def _matches_hypothesis(line: str, generated_line: str) -> bool:
    key = extract_alphanumerics(line)
    first_part, *other_parts = map(extract_alphanumerics, generated_line.split(UNKNOWN_TOKEN))
    if not other_parts:
        return key == first_part
    return (
        key.startswith(first_part)
        and key.endswith(other_parts[-1])
        and all(part in key for part in other_parts)
    )


def convert_hypotheses(
    hypotheses: list[str], pipeline: Pipeline, references: list[str], tokenized_references: list[str]
) -> tuple[list[str], list[str]]:
    """Return `hypotheses` in the form of `tokenized_references`, and in the form of the raw `references`.

    A model that was trained on other preprocessing, or whose output was detokenized, has another form than
    the dataset's `text/`. The form is the one whose vocabulary contains more of the hypotheses' tokens.
    """
    processor = pipeline.get_processor("target")
    if not any(map(_MOSES_ESCAPE.search, references + tokenized_references)):
        hypotheses = [_MOSES_ESCAPE.sub(lambda match: html.unescape(match[0]), line) for line in hypotheses]

    if any("▁" in line for line in hypotheses) and not any("▁" in line for line in references):
        hypotheses = [line.replace(" ", "").replace("▁", " ").strip() for line in hypotheses]  # SentencePiece

    def matches_better(other_references: list[str], normalize: Callable[[str], str]) -> bool:
        tokens = normalize(" ".join(hypotheses)).split()
        other_count, count = (
            sum(map(set(normalize(" ".join(lines)).split()).__contains__, tokens))
            for lines in (other_references, tokenized_references)
        )
        return other_count > count

    if matches_better(references, str.casefold):
        return [pipeline.tokenize(line, "target") for line in hypotheses], hypotheses
    if matches_better(list(map(processor.tokenize, references)), str):
        if pipeline.config.is_reversible and _is_truecased(hypotheses, references):
            hypotheses = [capitalize(line, processor.language) for line in hypotheses]
        return list(map(processor.apply_casing, hypotheses)), list(map(processor.detokenize, hypotheses))
    return hypotheses, list(map(pipeline.decode, hypotheses))


def _is_truecased(hypotheses: list[str], references: list[str]) -> bool:
    """Return whether `hypotheses` start in lowercase far more often than `references`, as Moses's do."""
    hypothesis_count, reference_count = (
        sum(line[:1].islower() for line in side) for side in (hypotheses, references)
    )
    return hypothesis_count > 2 * reference_count + len(hypotheses) / 4

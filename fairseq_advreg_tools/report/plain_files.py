"""Scores files of translations from any toolkit against a file of references."""

import logging
from collections.abc import Sequence
from pathlib import Path

from fairseq_advreg_tools.errors import ConfigurationError, DataError
from fairseq_advreg_tools.evaluation.metrics import Scorer
from fairseq_advreg_tools.readers.text_file import read_normalized_lines
from fairseq_advreg_tools.report.grouping import find_unique_suffixes
from fairseq_advreg_tools.report.runs import read_hypothesis_lines
from fairseq_advreg_tools.report.schema import METRIC_NAMES, Comparison, RunScores, SystemScores
from fairseq_advreg_tools.text.languages import get_language
from fairseq_advreg_tools.text.reversible import ReversibleTokenizer, strip_spacing_markers

logger = logging.getLogger(__name__)

_UNDETERMINED_LANGUAGE = get_language("und")
_SUBWORD_MARKERS = ("@@ ", " ▁")


def compare_files(
    reference_path: Path, hypothesis_paths: Sequence[Path], baselines: Sequence[str]
) -> Comparison:
    """Return one system per file. The baseline is the first of `baselines`, or else the first file."""
    references = read_normalized_lines(reference_path)
    while not references[-1]:
        references.pop()
    names = find_unique_suffixes([path.absolute() for path in hypothesis_paths])
    systems = {name: _read_hypotheses(path, reference_path, references) for path, name in names.items()}
    if unknown_names := [name for name in baselines if name not in systems]:
        raise ConfigurationError(
            f"--baseline {unknown_names[0]} is not one of the systems: {', '.join(systems)}"
        )
    systems = {name: systems[name] for name in (*baselines[:1], *systems)}

    tokenizer = ReversibleTokenizer(_UNDETERMINED_LANGUAGE)

    def tokenize(sentences: list[str]) -> list[str]:
        return [strip_spacing_markers(tokenizer.tokenize(sentence)) for sentence in sentences]

    scorer, tokenized_references = Scorer(references, _UNDETERMINED_LANGUAGE, False), tokenize(references)
    rows = []
    all_p_values = scorer.compute_p_values([[hypotheses] for hypotheses in systems.values()])
    for (name, hypotheses), p_values in zip(systems.items(), all_p_values, strict=True):
        scores = scorer.score_detokenized(hypotheses)
        scores |= scorer.score_tokenized(tokenize(hypotheses), tokenized_references)
        rows.append(SystemScores(name, [RunScores(None, scores, [])], p_values))
    signatures = {METRIC_NAMES[key]: signature for key, signature in scorer.signatures.items()}
    return Comparison(reference_path.name, "test", len(references), rows, signatures)


def _read_hypotheses(path: Path, reference_path: Path, references: list[str]) -> list[str]:
    if path.is_dir():
        raise DataError(f"{path} is a directory: with --reference, pass files of translations")
    lines = read_hypothesis_lines(path)
    if len(lines) < len(references) or any(lines[len(references) :]):
        raise DataError(
            f"{path} has {len(lines)} lines and {reference_path} has {len(references)}: "
            "line N of one must correspond to line N of the other"
        )
    lines = lines[: len(references)]
    for marker in _SUBWORD_MARKERS:
        if _count_lines(lines, marker) > len(lines) / 10 and not _count_lines(references, marker):
            raise DataError(f"{path} is split into subwords with {marker.strip()}: join them before scoring")
    detached_counts = [sum(line.endswith(" .") for line in side) for side in (lines, references)]
    if max(detached_counts) > max(len(lines) / 3, 10 * min(detached_counts)):
        logger.warning("Only one of %s and %s is tokenized, which lowers BLEU", path, reference_path)
    return lines


def _count_lines(lines: list[str], substring: str) -> int:
    return sum(substring in line for line in lines)

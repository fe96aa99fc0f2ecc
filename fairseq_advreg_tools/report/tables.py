"""The contents of the report's tables, as unescaped strings."""

import random
import statistics
from dataclasses import dataclass, field

from fairseq_advreg_tools.report.grouping import TestSetGroup
from fairseq_advreg_tools.report.noise import NOISE_TYPES
from fairseq_advreg_tools.report.schema import Comparison, SystemScores

NOISY_BLEU_KEYS = [f"bleu_{noise_type}" for noise_type in NOISE_TYPES]
NOISE_LABELS = ["Clean", *map(str.capitalize, NOISE_TYPES)]


@dataclass(frozen=True)
class Table:
    """A table whose first `text_column_count` columns are left-aligned. The other columns are numeric."""

    title: str
    header: list[str]
    rows: list[list[str]]
    notes: dict[str, str] = field(default_factory=dict)
    text_column_count: int = 1


def make_score_tables(comparisons: list[Comparison]) -> list[Table]:
    """Return each comparison's score and robustness tables, and a summary if there are several."""
    tables = []
    for comparison in comparisons:
        tables.append(_make_score_table(comparison))
        if has_noisy_scores(comparison):
            tables.append(_make_robustness_table(comparison))
    return [*tables, _make_summary_table(comparisons)] if len(comparisons) > 1 else tables


def has_noisy_scores(comparison: Comparison) -> bool:
    """Return whether every run has a BLEU score for every noise type."""
    return all(system.get_values(key) for system in comparison.rows for key in NOISY_BLEU_KEYS)


def make_example_table(group: TestSetGroup, example_count: int) -> Table:
    """Return a fixed random sample, independent of scores, that prefers sentences where systems differ."""
    hypotheses = {name: seeds[0].detokenized for name, seeds in group.systems.items()}
    indices = list(range(len(group.split.sources)))
    random.Random(1).shuffle(indices)
    indices.sort(key=lambda index: len({sentences[index] for sentences in hypotheses.values()}) == 1)
    rows = []
    for index in sorted(indices[:example_count]):
        rows.append([str(index + 1), "Source", group.split.sources[index]])
        rows.append(["", "Reference", group.split.references[index]])
        rows += [["", name, sentences[index]] for name, sentences in hypotheses.items()]
    title = f"{group.corpus} {group.name}: examples from each row's first seed"
    return Table(title, ["Line", "From", "Sentence"], rows, text_column_count=3)


def select_time_unit(max_seconds: float) -> tuple[str, int]:
    """Return the name and the length in seconds of a unit for durations up to `max_seconds`."""
    return ("s", 1) if max_seconds < 300 else ("min", 60) if max_seconds < 3 * 3600 else ("h", 3600)


def _make_score_table(comparison: Comparison) -> Table:
    unit, unit_seconds = select_time_unit(
        max(system.compute_mean("seconds") or 0 for system in comparison.rows)
    )

    def format_duration(seconds: float | None) -> str:
        return "" if seconds is None else f"{seconds / unit_seconds:.{int(unit_seconds > 1)}f}"

    rows = [
        [
            system.name,
            str(len(system.runs)),
            _format_score(system, "bleu"),
            "" if system is comparison.baseline else _format_gain(comparison.compute_gain(system)),
            _format_p_value(system, "bleu"),
            _format_score(system, "chrf"),
            _format_p_value(system, "chrf"),
            _format_score(system, "tokenized_bleu"),
            _format_score(system, "chrf3"),
            format_duration(system.compute_mean("seconds")),
        ]
        for system in comparison.rows
    ]
    return Table(
        f"{comparison.name}: {comparison.sentences:,} sentences, against {comparison.baseline.name}",
        ["Row", "Seeds", "BLEU", "Gain", "p", "chrF", "p", "Tok. BLEU", "chrF3", f"Training ({unit})"],
        rows,
        {name: signature for name, signature in comparison.signatures.items() if name != "Noise"},
    )


def _make_robustness_table(comparison: Comparison) -> Table:
    rows = []
    for system in comparison.rows:
        clean_bleu = statistics.fmean(system.get_values("bleu"))
        loss = clean_bleu - statistics.fmean(
            value for key in NOISY_BLEU_KEYS for value in system.get_values(key)
        )
        scores = [_format_score(system, key) for key in ("bleu", *NOISY_BLEU_KEYS)]
        relative_loss = _format_number(100 * loss / clean_bleu, 1) if clean_bleu else ""
        rows.append([system.name, *scores, _format_number(loss, 2), relative_loss])
    return Table(
        f"{comparison.name}: BLEU with a noisy source",
        ["Row", *NOISE_LABELS, "Mean loss", "Loss (%)"],
        rows,
        {name: signature for name, signature in comparison.signatures.items() if name == "Noise"},
    )


def _make_summary_table(comparisons: list[Comparison]) -> Table:
    rows = []
    for name in dict.fromkeys(system.name for comparison in comparisons for system in comparison.rows):
        cells, scores, gains = [], [], []
        for comparison in comparisons:
            system = next((system for system in comparison.rows if system.name == name), None)
            if system is None:
                cells.append("")
                continue
            scores.append(statistics.fmean(system.get_values("bleu")))
            cells.append(f"{scores[-1]:.2f}")
            if system is not comparison.baseline:
                gains.append(comparison.compute_gain(system))
        mean_score = f"{statistics.fmean(scores):.2f}" if len(scores) == len(comparisons) else ""
        rows.append([name, *cells, mean_score, _format_gain(statistics.fmean(gains)) if gains else ""])
    header = ["Row", *(comparison.name for comparison in comparisons), "Mean", "Mean gain"]
    return Table("BLEU on every test set", header, rows)


def _format_score(system: SystemScores, key: str) -> str:
    deviation = system.compute_standard_deviation(key)
    return f"{system.compute_mean(key):.2f}" + ("" if deviation is None else f" ± {deviation:.2f}")


def _format_number(value: float, decimal_count: int) -> str:
    """Format `value` without ever producing a negative zero."""
    return f"{round(value, decimal_count) or 0:.{decimal_count}f}"


def _format_gain(gain: float) -> str:
    return f"{gain:+.2f}" if round(gain, 2) else "0.00"


def _format_p_value(system: SystemScores, key: str) -> str:
    return f"{system.p_values[key]:.3f}" if key in system.p_values else ""

"""Scores an exported model on the test sets, and prints the results."""

from pathlib import Path

from fairseq_advreg_tools.fileio import iterate_lines, write_atomically
from fairseq_advreg_tools.pipeline import Pipeline
from fairseq_advreg_tools.report import comparison, export, grouping, runs, tables
from fairseq_advreg_tools.report.schema import RunScores
from fairseq_advreg_tools.text.normalization import escape_unprintable
from fairseq_advreg_tools.translation import Translator

_EXAMPLE_COUNT, _MAX_BAR_LENGTH = 5, 40


def translate_test_sets(model_directory: Path, pipeline: Pipeline, run_directory: Path) -> None:
    """Write each missing `SPLIT.hyp`, in the tokenized form that a recipe's run directory has."""
    dataset, translator = pipeline.dataset, Translator(model_directory)
    for split in dataset.manifest.kept:
        path = run_directory / f"{split}.hyp"
        if split.startswith("test") and not path.exists():
            lines = translator.translate_lines(
                iterate_lines(dataset.get_raw_path(split, translator.source_lang))
            )
            with write_atomically(path) as file:
                file.writelines(f"{pipeline.tokenize(line, 'target')}\n".encode() for line in lines)


def report_results(run_directory: Path, report_directory: Path) -> None:
    """Print the learning curve, sample translations and the test scores, and write the report's files."""
    groups = grouping.group_runs(runs.find_runs([run_directory], None), [], [])
    comparisons = comparison.compare_systems(groups, None)
    example_table = tables.make_example_table(groups[0], _EXAMPLE_COUNT)
    lines = _format_curve(comparisons[0].baseline.runs[0])
    for number, label, sentence in example_table.rows:
        label = label if label in ("Source", "Reference") else "Model"
        lines += [*([""] if number else []), f"{label:<10} {sentence}"]
    lines.append("")
    for result in comparisons:
        scores = result.baseline.runs[0].scores
        lines.append(
            f"{result.name}, {result.sentences:,} sentences: "
            f"BLEU {scores['bleu']:.1f}, chrF {scores['chrf']:.1f}"
        )
    print(*map(escape_unprintable, lines), sep="\n", flush=True)
    report_directory.mkdir(exist_ok=True)
    export.write_report(comparisons, [example_table], report_directory)


def _format_curve(run: RunScores) -> list[str]:
    points = [(int(point["updates"]), point["bleu"]) for point in run.curve if "bleu" in point]
    scale = _MAX_BAR_LENGTH / max([1, *(bleu for _, bleu in points)])
    rows = [f"{updates:>8,} {bleu:5.1f} {'#' * round(scale * bleu)}".rstrip() for updates, bleu in points]
    return ["", " Updates  Validation BLEU (greedy, tokenized)", *rows] if rows else []

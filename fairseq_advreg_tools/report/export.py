"""Writes the files of `report --out`."""

import csv
from collections.abc import Iterable
from pathlib import Path

from fairseq_advreg_tools.fileio import stage_path, write_lines
from fairseq_advreg_tools.report.formats import render_latex, render_markdown
from fairseq_advreg_tools.report.output_directory import install_report_files
from fairseq_advreg_tools.report.schema import Comparison, SystemScores, write_scores
from fairseq_advreg_tools.report.tables import Table, make_score_tables
from fairseq_advreg_tools.text.normalization import escape_unprintable

_CsvValue = str | float | None
_CsvRecord = dict[str, _CsvValue]


def write_report(comparisons: list[Comparison], example_tables: list[Table], directory: Path) -> None:
    """Write `scores.{json,csv,md,tex}`, `runs.csv`, the plots and, if any, `examples.{md,tex}`.

    Raises:
        ConfigurationError: `directory` has a file of one of these names that `report` did not write.
    """
    # The staging directory is inside `directory`, whose parent may be read-only or another file system.
    with stage_path(directory / "report") as staging_directory:
        staging_directory.mkdir()
        _write_files(comparisons, example_tables, staging_directory)
        install_report_files(staging_directory, directory)


def _write_files(comparisons: list[Comparison], example_tables: list[Table], directory: Path) -> None:
    # Importing matplotlib takes a second, which a report without --out avoids.
    from fairseq_advreg_tools.report.plots import write_plots

    write_scores(comparisons, directory / "scores.json")
    systems = [(comparison, system) for comparison in comparisons for system in comparison.rows]
    _write_csv([_make_system_record(*entry) for entry in systems], directory / "scores.csv")
    run_records = [
        _make_key_columns(comparison, system) | {"seed": run.seed, **run.scores}
        for comparison, system in systems
        for run in system.runs
    ]
    _write_csv(run_records, directory / "runs.csv")
    images = [f"![{name}]({name}.png)" for name in write_plots(comparisons, directory)]
    _write_tables(
        make_score_tables(comparisons), directory / "scores", ["## Plots", *images] if images else []
    )
    # Examples have their own files, so that scores can be shared if the corpus's license restricts its text.
    if example_tables:
        _write_tables(example_tables, directory / "examples")


def _write_tables(tables: list[Table], prefix: Path, extra_markdown_blocks: Iterable[str] = ()) -> None:
    write_lines(
        prefix.with_suffix(".md"), ["\n\n".join([*map(render_markdown, tables), *extra_markdown_blocks])]
    )
    write_lines(prefix.with_suffix(".tex"), ["\n\n".join(map(render_latex, tables))])


def _make_key_columns(comparison: Comparison, system: SystemScores) -> _CsvRecord:
    return {"corpus": comparison.corpus, "split": comparison.split, "row": system.name}


def _make_system_record(comparison: Comparison, system: SystemScores) -> _CsvRecord:
    record = _make_key_columns(comparison, system)
    record |= {"baseline": comparison.baseline.name, "seeds": len(system.runs)}
    record["bleu_gain"] = comparison.compute_gain(system)
    record |= {f"{key}_p": system.p_values.get(key) for key in ("bleu", "chrf")}
    for key in dict.fromkeys(key for run in system.runs for key in run.scores):
        record |= {key: system.compute_mean(key), f"{key}_sd": system.compute_standard_deviation(key)}
    return record | {f"{name} signature": signature for name, signature in comparison.signatures.items()}


def _write_csv(records: list[_CsvRecord], path: Path) -> None:
    columns = list(dict.fromkeys(key for record in records for key in record))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_format_csv_value, columns))
        writer.writerows([_format_csv_value(record.get(key)) for key in columns] for record in records)


def _format_csv_value(value: _CsvValue) -> _CsvValue:
    if not isinstance(value, str):
        return None if value is None else round(value, 4)
    text = escape_unprintable(value)
    # The apostrophe prevents a spreadsheet from evaluating the cell as a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

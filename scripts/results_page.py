"""Fill docs/results.md with the tables that `report` renders from the scores in results/.

Each table is written between `<!-- results/NAME.json: PART OF ITS TITLE -->` and `<!-- end -->`.
The title `beside the paper` selects all of the file's test sets, with the scores of results/published.csv.
`results/A.json + results/B.json` adds B's systems and seeds to A's.
"""

import csv
import re
import statistics
from dataclasses import replace
from functools import reduce
from pathlib import Path

from fairseq_advreg_tools.report.formats import render_markdown
from fairseq_advreg_tools.report.plots import make_figures
from fairseq_advreg_tools.report.schema import Comparison, SystemScores, read_scores
from fairseq_advreg_tools.report.tables import Table, make_score_tables

ROOT = Path(__file__).resolve().parents[1]
PAGE_PATH = ROOT / "docs" / "results.md"
PUBLISHED_SCORES = list(
    csv.DictReader((ROOT / "results/published.csv").read_text(encoding="utf-8").splitlines())
)
TABLE_MARKER = re.compile(
    r"(<!-- (?P<files>results/[^:\n]+): (?P<title>[^\n]+) -->\n).*?(<!-- end -->)", re.DOTALL
)
PUBLISHED_COMPARISON_TITLE = "beside the paper"
MEASURED_COLUMNS = ["Row", "BLEU", "Gain", "p", "chrF"]


def fill_page(page: str) -> str:
    """Return `page` with the table of every marker rendered again."""
    return TABLE_MARKER.sub(
        lambda marker: f"{marker[1]}{_render_table(marker['files'], marker['title'])}\n{marker[4]}", page
    )


def parse_paths(file_list: str) -> list[Path]:
    """Return the score files that a marker lists, separated by ` + `."""
    return [ROOT / file for file in file_list.split(" + ")]


def merge_comparisons(earlier: list[Comparison], later: list[Comparison]) -> list[Comparison]:
    """Add the systems and seeds of `later` to `earlier`.

    The bootstrap needs the hypotheses, so a p-value is dropped if its system or the baseline gains a run.
    """
    test_sets = {(comparison.name, comparison.sentences): comparison for comparison in earlier}
    for addition in later:
        existing = test_sets[addition.name, addition.sentences]
        rows = {row.name: row for row in existing.rows}
        if any(row.name == existing.rows[0].name for row in addition.rows):
            rows = {name: replace(row, p_values={}) for name, row in rows.items()}
        for row in addition.rows:
            runs = rows[row.name].runs + row.runs if row.name in rows else row.runs
            if len({run.seed for run in runs}) < len(runs):
                raise ValueError(f"{row.name} has a seed twice on {addition.name}")
            rows[row.name] = SystemScores(row.name, runs, {})
        test_sets[addition.name, addition.sentences] = replace(existing, rows=list(rows.values()))
    return list(test_sets.values())


def make_published_comparison_table(comparisons: list[Comparison]) -> Table:
    """Return the measured and the published BLEU of each system, with gains over the same baseline."""
    rows = []
    for comparison in comparisons:
        table = make_score_tables([comparison])[0]
        published = [_get_published_bleu(comparison.corpus, row.name) for row in comparison.rows]
        for index, (cells, bleu) in enumerate(zip(table.rows, published, strict=True)):
            selected_cells = [cells[table.header.index(name)] for name in MEASURED_COLUMNS]
            corpus, gain = ("", f"{bleu - published[0]:+.1f}") if index else (comparison.corpus, "")
            rows.append([corpus, *selected_cells, f"{bleu:.1f}", gain])
    header = ["Corpus", *MEASURED_COLUMNS, "Published BLEU", "Published gain"]
    return Table(PUBLISHED_COMPARISON_TITLE, header, rows, text_column_count=2)


def _get_published_bleu(corpus: str, row: str) -> float:
    """Return the mean over the paper's test sets."""
    key = corpus, row.removesuffix("-paper")
    scores = [float(entry["bleu"]) for entry in PUBLISHED_SCORES if (entry["corpus"], entry["row"]) == key]
    if not scores:
        raise ValueError(f"results/published.csv has no row {row} for {corpus}")
    return statistics.fmean(scores)


def _render_table(file_list: str, title: str) -> str:
    comparisons = reduce(merge_comparisons, map(read_scores, parse_paths(file_list)))
    tables = (
        [make_published_comparison_table(comparisons)]
        if title == PUBLISHED_COMPARISON_TITLE
        else make_score_tables(comparisons)
    )
    tables = [table for table in tables if title in table.title]
    if len(tables) != 1:
        raise ValueError(f"{file_list} has {len(tables)} tables with {title!r} in their title")
    return render_markdown(tables[0]).split("\n\n")[1]


def write_readme_plot() -> None:
    """Draw BLEU against training time for the README's first rows."""
    figures = dict(make_figures(read_scores(ROOT / "results/defaults-tuned-transformer.json")))
    figures["bleu-by-time"].savefig(ROOT / "docs/bleu-by-time.png", dpi=110, bbox_inches="tight")


if __name__ == "__main__":
    write_readme_plot()
    PAGE_PATH.write_text(fill_page(PAGE_PATH.read_text(encoding="utf-8")), encoding="utf-8")

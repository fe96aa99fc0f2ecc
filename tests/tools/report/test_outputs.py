import re

import pytest

from fairseq_advreg_tools.report.formats import render_latex, render_markdown, render_text
from fairseq_advreg_tools.report.plots import make_figures, write_plots
from fairseq_advreg_tools.report.schema import METRIC_NAMES, Comparison, RunScores, SystemScores
from fairseq_advreg_tools.report.tables import Table, make_score_tables


def make_run_scores(bleu, seconds=None, points=(), **extra_scores):
    scores = dict.fromkeys(METRIC_NAMES, bleu) | ({"seconds": seconds} if seconds else {}) | extra_scores
    return RunScores(1, scores, [{"updates": x, "bleu": y, "seconds": 2 * x} for x, y in points])


def make_comparison(split="test", **rows):
    return Comparison("de-en", split, 10, [SystemScores(name, runs, {}) for name, runs in rows.items()], {})


@pytest.mark.parametrize(
    ("render", "text", "expected"),
    [
        (render_text, "a\x1b[2J\n\u202eb", r"a\x1b[2J\n\u202eb"),
        (render_text, "1e3", "1e3"),
        (render_markdown, "a|b <i> *c* $d$", r"a\|b \<i\> \*c\* \$d\$"),
        (render_markdown, "![x](y) &lt; `z` \\", r"!\[x\](y) \&lt; \`z\` \\"),
        (render_latex, r"\input{x} 5% a_b & #", r"\textbackslash{}input\{x\} 5\% a\_b \& \#"),
        (render_latex, "[1] --x <unk>", r"{[}1{]} -{}-x \textless{}unk\textgreater{}"),
    ],
)
def test_renderers_escape_titles_headers_and_cells(render, text, expected):
    assert render(Table(text, [text, "BLEU"], [[text, "1.00"]])).count(expected) == 3


def test_csv_escapes_formulas(make_run, run_report):
    names = ["=1+1", "@x", " -2", "+vat", 'a,"b"']
    records = run_report(
        *(make_run(name, drop_rate=n / 10, directory=str(n)) for n, name in enumerate(names))
    )
    assert [record["row"] for record in records] == ["'=1+1", "'@x", "'-2", "'+vat", 'a,"b"']
    assert float(records[-1]["bleu_gain"]) < 0


def test_examples_align_hypotheses_with_source(data_directory, make_run, run_report, capsys, tmp_path):
    plain_run, other = make_run("plain"), make_run("other")
    lines = (other / "test.hyp").read_text().splitlines()
    (other / "test.hyp").write_text("\n".join([*lines[:6], "it differs .", *lines[7:]]))
    run_report(plain_run, other, "--examples", 1)
    source, reference = (
        (data_directory / f"raw/test.{code}").read_text().splitlines()[6] for code in ("qaa", "en")
    )
    words = f"7 Source {source} Reference {reference} plain {reference} other It differs."
    assert words in " ".join(capsys.readouterr().out.split())
    assert words in " ".join(re.split(r"[|\s]+", (tmp_path / "out/examples.md").read_text()))


def test_tables_have_time_and_noise_columns():
    noisy = {"bleu_typos": 14, "bleu_drops": 16, "bleu_swaps": 18}
    rows = {
        "plain": [make_run_scores(20, 600, **noisy)],
        "vat": [make_run_scores(20, 900, **noisy), make_run_scores(22, **noisy)],
    }
    scores, robustness = make_score_tables([make_comparison(**rows)])
    assert [cells[-1] for cells in (scores.header, *scores.rows)] == ["Training (min)", "10.0", ""]
    assert robustness.rows[0] == ["plain", "20.00", "14.00", "16.00", "18.00", "4.00", "20.0"]


def test_mean_curve_covers_range_common_to_all_seeds():
    seeds = [make_run_scores(9, 60, [(10, 1), (20, 3), (30, 9)]), make_run_scores(5, 40, [(10, 3), (20, 5)])]
    comparisons = [make_comparison(split, plain=seeds) for split in ("test", "test1")]
    figures = dict(make_figures([*comparisons, make_comparison("test2", plain=seeds[:1])]))
    assert list(figures) == ["valid-bleu", "valid-bleu-by-time", "bleu-by-time"]
    shared_panel, separate_panel = figures["valid-bleu"].axes
    assert shared_panel.lines[-1].get_xydata().tolist() == [[10, 2], [20, 4]]
    assert separate_panel.lines[-1].get_ydata().tolist() == [1, 3, 9]
    assert figures["valid-bleu-by-time"].axes[0].lines[-1].get_xydata().tolist() == [[20, 2], [40, 4]]
    assert figures["bleu-by-time"].axes[1].lines[0].get_xydata().tolist() == [[50, 7]]


def test_legend_labels_are_literal(tmp_path):
    comparison = make_comparison(
        **{"_first": [make_run_scores(1, 5)], r"$\nonsense{$": [make_run_scores(2, 6)]}
    )
    ((_, figure),) = make_figures([comparison])
    assert [text.get_text().strip() for text in figure.legends[0].texts] == ["_first", r"$\nonsense{$"]
    assert write_plots([comparison], tmp_path) == ["bleu-by-time"]
    assert (tmp_path / "bleu-by-time.pdf").read_bytes().startswith(b"%PDF")


def test_loss_is_never_negative_zero():
    run = make_run_scores(20, bleu_typos=20.001, bleu_drops=20, bleu_swaps=20)
    assert make_score_tables([make_comparison(plain=[run])])[1].rows[0][-2:] == ["0.00", "0.0"]

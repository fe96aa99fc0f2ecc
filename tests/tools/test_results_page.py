import pytest

from fairseq_advreg_tools.report.schema import METRIC_NAMES, Comparison, RunScores, SystemScores
from scripts.results_page import (
    PAGE_PATH,
    ROOT,
    TABLE_MARKER,
    fill_page,
    make_published_comparison_table,
    merge_comparisons,
    parse_paths,
)

PAGE_TEXT = PAGE_PATH.read_text(encoding="utf-8")


def test_page_matches_rendered_scores():
    assert fill_page(TABLE_MARKER.sub(r"\1\4", PAGE_TEXT)) == PAGE_TEXT, "run python scripts/results_page.py"


def test_every_scores_file_is_on_page():
    listed_paths = {
        path for marker in TABLE_MARKER.finditer(PAGE_TEXT) for path in parse_paths(marker["files"])
    }
    assert listed_paths == set(ROOT.glob("results/*.json"))


def test_ambiguous_title_is_rejected():
    with pytest.raises(ValueError, match="tables with 'test' in their title"):
        fill_page("<!-- results/few-pairs.json: test -->\n<!-- end -->")


def make_comparison(corpus, bleu_by_row, seed=1):
    rows = [
        SystemScores(
            name, [RunScores(seed, dict.fromkeys(METRIC_NAMES, 50.0) | {"bleu": bleu}, [])], {"bleu": 0.5}
        )
        for name, bleu in bleu_by_row.items()
    ]
    return Comparison(corpus, "test", 400, rows, {})


def test_published_gain_uses_same_baseline():
    table = make_published_comparison_table(
        [make_comparison("aze-eng", {"lac": 10.0, "transfer-critic-paper": 9.0})]
    )
    assert table.rows == [
        ["aze-eng", "lac", "10.00", "", "0.500", "50.00", "20.7", ""],
        ["", "transfer-critic-paper", "9.00", "-1.00", "0.500", "50.00", "21.2", "+0.5"],
    ]
    with pytest.raises(ValueError, match="no row lac for dan-eng"):
        make_published_comparison_table([make_comparison("dan-eng", {"lac": 10.0})])


def test_merge_drops_outdated_p_values():
    earlier = [make_comparison(corpus, {"plain": 1, "advt": 2, "vat": 3}) for corpus in ("aze", "dan")]
    later = [
        make_comparison("dan", {"plain": 4}, seed=2),
        make_comparison("aze", {"lac": 5, "vat": 6}, seed=2),
    ]
    aze, dan = (
        [(row.get_values("bleu"), bool(row.p_values)) for row in comparison.rows]
        for comparison in merge_comparisons(earlier, later)
    )
    assert aze == [([1], True), ([2], True), ([3, 6], False), ([5], False)]
    assert dan == [([1, 4], False), ([2], False), ([3], False)]
    with pytest.raises(ValueError, match="plain has a seed twice on dan test"):
        merge_comparisons(later, later)

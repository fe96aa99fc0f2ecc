import sys
from dataclasses import replace

import pytest

from benchmarks import training_speed
from benchmarks.suites import SUITES


@pytest.mark.parametrize(
    ("suite", "name", "sizes"),
    [
        ("small-transformer", "VAT", "--encoder-layers 1 --decoder-layers 1 --max-tokens 100"),
        ("rnnsearch", "LAC, K = 5", "--encoder-hidden-size 8 --batch-size 8"),
    ],
)
def test_benchmark_rows_run_through_fairseq_train(data_directory, monkeypatch, capsys, suite, name, sizes):
    (row,) = (row for row in SUITES[suite].rows if row.name == name)
    # With the textbook as the baseline row too, the two ratios are equal.
    rows = [replace(row, flags=row.textbook, textbook=None), row]
    monkeypatch.setitem(SUITES, suite, replace(SUITES[suite], rows=rows, updates=1))
    monkeypatch.setattr(
        sys, "argv", ["benchmark", f"--{suite}", str(data_directory), "--cpu", *sizes.split()]
    )
    training_speed.main()
    cells = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    assert cells[0] == name
    assert cells[2] == cells[3]
    assert float(cells[4]) > 0.1

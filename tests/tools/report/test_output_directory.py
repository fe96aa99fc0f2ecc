import pytest

from fairseq_advreg_tools.report.output_directory import INDEX_FILE_NAME


@pytest.fixture(autouse=True)
def plot_names(monkeypatch):
    """Replace the plots by small files, one pair for each name in the returned list."""
    names = []

    def write_plots(comparisons, directory):
        for name in names:
            for extension in ("png", "pdf"):
                (directory / f"{name}.{extension}").write_text("plot")
        return names

    monkeypatch.setattr("fairseq_advreg_tools.report.plots.write_plots", write_plots)
    return names


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("has_index", [True, False])
def test_only_earlier_report_is_removed(make_run, run_report, plot_names, tmp_path, has_index):
    directory = tmp_path / "out"
    plot_names.append("valid-bleu")
    run_report(make_run("first"))
    (directory / "robustness.pdf").write_text("mine")
    if not has_index:
        (directory / INDEX_FILE_NAME).unlink()
    plot_names.clear()
    assert run_report(make_run("second"), "--examples", 0)[0]["row"] == "second"
    files = read_files(directory)
    assert files["robustness.pdf"] == b"mine"
    assert files.keys().isdisjoint({"examples.md", "examples.tex", "valid-bleu.png", "valid-bleu.pdf"})


@pytest.mark.parametrize("is_edited_report", [True, False])
def test_user_file_is_not_overwritten(make_run, run_report, tmp_path, capsys, is_edited_report):
    directory = tmp_path / "out"
    directory.mkdir()
    if is_edited_report:
        run_report(make_run("first"))
    (directory / "scores.md").write_text("my notes")
    expected_files = read_files(directory)
    with pytest.raises(SystemExit):
        run_report(make_run("second"))
    assert "has scores.md, which" in capsys.readouterr().err
    assert read_files(directory) == expected_files


def test_redrawing_from_own_scores_keeps_examples(make_run, run_report, tmp_path):
    run_report(make_run("first"))
    expected_files = read_files(tmp_path / "out")
    run_report(tmp_path / "out/scores.json")
    assert read_files(tmp_path / "out").keys() == expected_files.keys()

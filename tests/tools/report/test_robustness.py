import json
import subprocess
from pathlib import Path

import pytest

from fairseq_advreg_tools.report import plots, robustness
from tests.helpers.commands import (
    PLUGIN_FLAGS,
    SMALL_TRANSFORMER,
    parse_output_column,
    run_command,
    run_training,
)

GENERATE_FLAGS = ["--beam", "1", "--max-len-b", "12", "--remove-bpe", "--num-workers", "0"]


def test_robustness_report_of_trained_model(data_directory, make_run, run_report, tmp_path):
    directory = make_run("plain", checkpoint="checkpoint_last.pt", generate_flags=GENERATE_FLAGS)
    flags = f"{SMALL_TRANSFORMER} --criterion label_smoothed_cross_entropy --max-epoch 20"
    (directory / "train.log").write_text(
        run_training(data_directory, directory, f"{flags} --validate-interval 10 --save-interval 10")
    )
    output = run_command(
        "fairseq-generate",
        data_directory / "bin",
        *PLUGIN_FLAGS,
        "--path",
        directory / "checkpoint_last.pt",
        *GENERATE_FLAGS,
    )
    clean_hypotheses = parse_output_column(output, "H")
    (directory / "test.hyp").write_text("\n".join(clean_hypotheses))

    (row,) = run_report(directory, "--robustness")
    assert float(row["chrf_drops"]) < float(row["chrf"])
    assert 0 <= float(row["seconds"]) < 600
    for name in ("valid-loss", "bleu-by-time", "robustness"):
        assert f"({name}.png)" in (tmp_path / "out/scores.md").read_text(encoding="utf-8")
        assert (tmp_path / f"out/{name}.png").read_bytes().startswith(b"\x89PNG")

    # An uncorrupted sentence must get the same hypothesis as it did from the prepared dataset.
    cache = json.loads((directory / "robustness/test-rate0.1-seed1.json").read_text())
    originals = dict(
        zip((data_directory / "raw/test.qaa").read_text().splitlines(), clean_hypotheses, strict=True)
    )
    pairs = zip(cache["sources"], cache["translations"], strict=True)
    uncorrupted = [(originals[source], line) for source, line in pairs if source in originals]
    assert 30 < len(uncorrupted) < 110
    assert len(set(clean_hypotheses)) > 10
    assert all(before == after for before, after in uncorrupted)


@pytest.fixture
def decoding_calls(monkeypatch):
    """Replace decoding by a stub, and return the list of the sources of each call."""
    calls = []
    monkeypatch.setattr(
        robustness,
        "_generate_hypotheses",
        lambda run, pipeline, lines, log_path: calls.append(lines) or lines,
    )
    monkeypatch.setattr(plots, "write_plots", lambda comparisons, directory: [])
    return calls


def make_run_with_checkpoint(make_run, row="plain", **options):
    directory = make_run(row, checkpoint="model.pt", **options)
    (directory / "model.pt").write_text("weights")
    return directory


def test_every_run_gets_same_noise(prepare_dataset, make_run, run_report, decoding_calls):
    other_data = prepare_dataset("--words --case lower")
    run_report(
        make_run_with_checkpoint(make_run),
        make_run_with_checkpoint(make_run, "b", seed=2, data_directory=other_data),
        "--robustness",
    )
    first, second = decoding_calls
    assert first == second


def test_cache_is_valid_until_inputs_change(make_run, run_report, run_expecting_error, decoding_calls):
    directory = make_run_with_checkpoint(make_run)

    def triggers_decoding(*flags):
        decoding_calls.clear()
        run_report(directory, "--robustness", *flags)
        return bool(decoding_calls)

    assert [
        triggers_decoding(),
        triggers_decoding(),
        triggers_decoding("--noise-seed", 0),
        triggers_decoding(),
    ] == [True, False, True, False]
    (directory / "model.pt").write_text("WEIGHTS")
    assert triggers_decoding()
    make_run("plain", checkpoint="model.pt", generate_flags=["--beam", "2"])
    assert triggers_decoding()
    (directory / "robustness/test-rate0.1-seed1.json").write_text("{")
    assert triggers_decoding()
    (directory / "model.pt").unlink()
    assert not triggers_decoding()
    make_run("plain", checkpoint="model.pt", generate_flags=["--beam", "3"])
    assert "model.pt, which is missing" in run_expecting_error(directory, "--robustness")


def test_missing_checkpoint_is_detected_before_decoding(make_run, run_expecting_error, decoding_calls):
    assert "missing" in run_expecting_error(
        make_run_with_checkpoint(make_run), make_run("b", checkpoint="x.pt"), "--robustness"
    )
    assert decoding_calls == []


def test_generate_failure_is_logged(make_run, run_expecting_error, monkeypatch):
    failure = subprocess.CompletedProcess([], 1, b"Traceback\nValueError: no such flag\n")
    monkeypatch.setattr(subprocess, "run", lambda command, **options: failure)
    directory = make_run_with_checkpoint(make_run)
    assert "failed: ValueError: no such flag" in run_expecting_error(directory, "--robustness")
    (log,) = (directory / "robustness").iterdir()
    assert log.read_bytes() == failure.stdout


def test_unknown_words_are_replaced_from_noisy_source(prepare_dataset, make_run, run_report, monkeypatch):
    def generate(command, **options):
        lines = (f"S-{index}\t<unk>\nH-{index}\t-1\t<unk>\nA-{index}\t0-0\n" for index in range(3))
        (Path(command[-1]) / "generate-test.txt").write_text("".join(lines))
        return subprocess.CompletedProcess(command, 0)

    words = prepare_dataset("--words --case keep", pairs=[("Tom", "Tom")])
    directory = make_run_with_checkpoint(make_run, data_directory=words, replace_unk=True)
    monkeypatch.setattr(subprocess, "run", generate)
    monkeypatch.setattr(plots, "write_plots", lambda comparisons, directory: [])
    run_report(directory, "--robustness", "--noise-rate", 1)
    cache = json.loads((directory / "robustness/test-rate1-seed1.json").read_text())
    assert cache["translations"] == cache["sources"] != ["Tom"] * 3

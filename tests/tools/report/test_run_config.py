import json

import pytest

from fairseq_advreg_tools.report.runs import find_runs, parse_run_name, read_run_config, write_run_config


@pytest.mark.parametrize(
    ("name", "expected"),
    [("seed3", ("vat", 3)), ("seed-3", ("vat", 3)), ("seed_3", ("vat", 3)), ("seeds", ("seeds", None))],
)
def test_parse_run_name(tmp_path, name, expected):
    assert parse_run_name(tmp_path / "vat" / name) == expected


def test_run_config_round_trips_with_relative_paths(tmp_path):
    directory = tmp_path / "vat" / "seed2"
    directory.mkdir(parents=True)
    decoding = {"generate_flags": ["--beam", "5"], "replace_unk": False}
    write_run_config(directory, seed=2, data_directory=tmp_path / "data", checkpoint_name="a.pt", **decoding)
    expected = {"row": "vat", "seed": 2, "data": "../../data", "checkpoint": "a.pt", **decoding}
    assert (directory / "run.json").read_text() == json.dumps(expected, indent=2) + "\n"
    (run,) = find_runs([tmp_path], None)
    assert (run.data_directory, run.checkpoint_path) == (tmp_path / "data", directory / "a.pt")


def test_run_config_accepts_numeric_flags_and_empty_paths(tmp_path):
    contents = {"row": "a", "seed": 1, "data": ".", "generate_flags": ["--beam", 5], "lexicon": ""}
    (tmp_path / "run.json").write_text(json.dumps(contents))
    config = read_run_config(tmp_path)
    assert (config.generate_flags, config.lexicon) == (["--beam", "5"], None)

"""The output and exit status of fairseq's commands with the plugin loaded."""

import subprocess
import sys

import pytest

from tests.helpers.commands import PLUGIN_FLAGS, SMALL_TRANSFORMER, TRAINING_FLAGS, run_command, run_training


def test_train_and_generate_print_no_warning(data_directory, tmp_path):
    flags = f"{SMALL_TRANSFORMER} --criterion vat_kl --max-update 1 --num-workers 1"
    generate = (
        "fairseq-generate",
        data_directory / "bin",
        *PLUGIN_FLAGS,
        "--path",
        tmp_path / "checkpoint_last.pt",
    )
    output = run_training(data_directory, tmp_path, flags) + run_command(*generate, "--beam 1 --max-len-b 2")
    assert "done training" in output and "Translated 101 sentences" in output
    assert [line for line in output.splitlines() if "Warning" in line or "DEBUG" in line] == []


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--adv-position both", "argument --adv-position: invalid choice"),
        ("--adv-epsilon -1", "--adv-epsilon must be"),
    ],
)
def test_invalid_flag_value_prints_one_line(data_directory, tmp_path, flags, expected_message):
    arguments = f"{TRAINING_FLAGS} {SMALL_TRANSFORMER} --criterion vat_kl {flags}".split()
    command = [
        sys.executable,
        "-m",
        "fairseq_cli.train",
        data_directory / "bin",
        *PLUGIN_FLAGS,
        "--save-dir",
        tmp_path,
    ]
    result = subprocess.run([*command, *arguments], capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode and f"error: {expected_message}" in line


def test_doctor_shows_versions_device_and_patches():
    output = run_command("fairseq-advreg doctor")
    assert all(part in output for part in ("  torch 2.", " 0.12.", "  CPU: ", "  Keep the last batch"))


def test_doctor_reports_fairseq_import_error(tmp_path):
    (tmp_path / "fairseq.py").write_text("raise ValueError('mutable default')")
    output = run_command("fairseq-advreg doctor", succeeds=False, PYTHONPATH=str(tmp_path))
    assert "  torch 2." in output
    assert output.endswith("error: the plugin does not load: ValueError: mutable default\n")


def test_doctor_reports_conflicting_fairseq_distributions(tmp_path):
    for name in ("fairseq", "fairseq_fixed"):
        (tmp_path / f"{name}-1.dist-info").mkdir()
        (tmp_path / f"{name}-1.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    output = run_command("fairseq-advreg doctor", succeeds=False, PYTHONPATH=str(tmp_path))
    assert "fairseq-fixed overwrite each other's files" in output

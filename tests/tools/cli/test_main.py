import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
SLOW_MODULES = {"torch", "fairseq", "fairseq_advreg"}


def run_command(*args, python_flags=(), **environment):
    command = [sys.executable, *python_flags, "-m", "fairseq_advreg_tools", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def parse_imported_modules(result):
    """Return the module names that `-X importtime` printed."""
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_path_prints_plugin_directory():
    assert run_command("path").stdout == f"{ROOT / 'fairseq_advreg'}\n"


@pytest.mark.parametrize(
    "args",
    [
        "path",
        "--help",
        "prepare tatoeba --help",
        "prepare text --help",
        "replace-unk --help",
        "report --help",
    ],
)
def test_path_and_help_import_neither_torch_nor_fairseq(args):
    result = run_command(*args.split(), python_flags=["-X", "importtime"])
    imported = parse_imported_modules(result)
    assert result.returncode == 0
    assert "argparse" in imported
    assert imported.isdisjoint(SLOW_MODULES)


def test_invalid_input_prints_only_one_line(tmp_path):
    result = run_command(
        "prepare", "tatoeba", tmp_path / "ind.txt", "--source-lang", "ind", "--out", tmp_path / "out"
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == f"fairseq-advreg: error: no such file: {tmp_path / 'ind.txt'}\n"


def test_output_is_independent_of_hash_seed(tmp_path):
    table = tmp_path / "ind.txt"
    table.write_text("".join(f"Room {n // 2} is free.\tKamar {n} kosong.\n" for n in range(60)))
    manifests = []
    for seed in ("1", "2"):
        flags = ["--source-lang", "ind", "--case", "true", "--out", tmp_path / seed]
        result = run_command("prepare", "tatoeba", table, *flags, PYTHONHASHSEED=seed)
        assert (result.returncode, result.stderr) == (0, "")
        manifests.append((tmp_path / seed / "manifest.json").read_text())
    assert manifests[0] == manifests[1]


def test_too_few_pairs_exits_with_status_3_before_importing_fairseq(write_file, output_directory):
    table = write_file("ind.txt", "It is here.\tAda di sini.\n")
    flags = "--source-lang", "ind", "--out", output_directory
    result = run_command("prepare", "tatoeba", table, *flags, python_flags=["-X", "importtime"])
    assert result.returncode == 3
    assert "too few pairs" in result.stderr
    assert parse_imported_modules(result).isdisjoint(SLOW_MODULES)


def test_report_imports_neither_torch_nor_fairseq():
    result = run_command("report", ROOT / "results/noise.json", python_flags=["-X", "importtime"])
    assert result.returncode == 0
    assert parse_imported_modules(result).isdisjoint(SLOW_MODULES)

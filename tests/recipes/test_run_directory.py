"""What the runner records in a run directory, and how it treats its subprocesses. No model is trained."""

import gzip
import os
import select
import subprocess
import sys
import time
from pathlib import Path

import pytest

from recipes.runner.errors import RecipeError
from recipes.runner.processes import run_with_log
from recipes.runner.scripts import RECIPES_DIRECTORY
from recipes.runner.settings import check_settings, format_settings, write_settings
from recipes.runner.training import is_trained
from tests.recipes.driver import run_recipe

SCRIPT = "tatoeba/small_transformer"


def test_settings_format_is_stable(tmp_path):
    path = tmp_path / "parent.pt"
    path.write_text("123456789")
    flags = ["--lr", "1e-3", "--a", str(path), f"--b={path}", "--c", "missing.pt", "--d=x y"]
    flags += ["--vat-unlabeled", str(path)]
    assert format_settings(path, flags).splitlines() == [
        "data 930766865 9",
        "--lr 1e-3",
        "--a checkpoint 930766865 9",
        "--b checkpoint 930766865 9",
        "--c checkpoint ",
        "--d=x y",
        "--vat-unlabeled text 930766865 9",
    ]


def test_sibling_seeds_may_differ_only_in_seed_and_parent(tmp_path):
    write_settings(tmp_path, "data 1 2\n--seed 1\n--parent checkpoint 3 4\n--lr 1")
    check_settings(tmp_path, "data 1 2\n--seed=2\n--parent checkpoint 5 6\n--lr 1", ignore_seed=True)
    with pytest.raises(RecipeError, match=r"\(had --lr 1, now --lr 2\)"):
        check_settings(tmp_path, "data 1 2\n--seed 2\n--parent checkpoint 3 4\n--lr 2", ignore_seed=True)


@pytest.mark.parametrize(
    ("file_names", "expected"),
    [
        ("checkpoint_last.pt", False),
        ("train.done", False),
        ("checkpoint_best.pt train.done", True),
        ("test.hyp", True),
    ],
)
def test_is_trained(file_names, expected, tmp_path):
    for name in file_names.split():
        (tmp_path / name).touch()
    assert is_trained(tmp_path) == expected


def test_model_script_rejects_foreign_checkpoint(data_directory, tmp_path):
    (tmp_path / "checkpoint_last.pt").touch()
    assert "without settings.txt" in run_recipe(SCRIPT, data_directory, tmp_path, succeeds=False)


@pytest.mark.parametrize(
    ("script", "arguments", "expected"),
    [
        (SCRIPT, "DATA", "expected the directories DATA and RUN"),
        (SCRIPT, "DATA --seed 1", "expected the directories DATA and RUN"),
        (SCRIPT, "--seed 1 DATA run", "unknown option --seed"),
        (SCRIPT, "missing run", "missing has no manifest.json"),
        (SCRIPT, "DATA a:run", "rename a:run"),
        (SCRIPT, "DATA run --seed x", "not x"),
        (SCRIPT, "--splits test7 DATA run", "no split named test7"),
        ("tatoeba/pretrained_transformer", "DATA run", "prepared without --source-tokenizer"),
    ],
)
def test_model_script_rejects_invalid_input(
    script, arguments, expected, data_directory, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    words = [data_directory if word == "DATA" else word for word in arguments.split()]
    output = run_recipe(script, *words, succeeds=False)
    assert expected in output and output.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (b"", "is empty"),
        (b"caf\xe9\n", "is not UTF-8"),
        (gzip.compress(b"A sentence.\n", mtime=0)[:-5], "is not UTF-8"),
        (gzip.compress(b" \n", mtime=0), "has no line of 1 to 50 words"),
    ],
)
def test_back_translation_rejects_unusable_text(contents, expected, data_directory, tmp_path):
    (tmp_path / "text").write_bytes(contents)
    (tmp_path / "model.pt").touch()
    paths = [data_directory, tmp_path / "model.pt", tmp_path / "text", tmp_path / "out"]
    assert expected in run_recipe("iwslt/synthetic_pairs", *paths, "qaa eng", succeeds=False)


def test_failed_command_reports_status_and_last_log_line(tmp_path):
    with pytest.raises(RecipeError, match=r"exited with status 4\. .*train\.log is:\nthe cause$"):
        run_with_log(["sh", "-c", "echo usage; echo the cause >&2; echo; exit 4"], tmp_path / "train.log", {})


@pytest.mark.skipif(sys.platform != "linux", reason="needs PR_SET_PDEATHSIG")
def test_sigkill_of_recipe_ends_training(data_directory, tmp_path):
    fifo_path, program_path = tmp_path / "fifo", tmp_path / "fairseq-train"
    os.mkfifo(fifo_path)
    program_path.write_text('#!/bin/sh\nexec sleep 60 >"$FIFO"\n')
    program_path.chmod(0o755)
    search_path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [RECIPES_DIRECTORY / f"{SCRIPT}.sh", data_directory, tmp_path / "run"]
    with (
        os.fdopen(os.open(fifo_path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as fifo,
        subprocess.Popen(command, env=os.environ | {"PATH": search_path, "FIFO": str(fifo_path)}) as recipe,
    ):
        # A non-blocking read returns None while the FIFO has a writer, and b"" while it has none.
        while fifo.read(1) is not None:
            assert recipe.poll() is None
            time.sleep(0.02)
        recipe.kill()
        assert select.select([fifo], [], [], 30)[0]

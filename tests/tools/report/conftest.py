import csv
import json
import os
import random

import pytest

from examples.synthetic_corpus import Grammar
from fairseq_advreg_tools.cli.main import main

SIZES = {"train": 200, "valid": 20, "test": 40}


@pytest.fixture(scope="session")
def prepare_dataset(tmp_path_factory):
    """Prepare the synthetic corpus, or `pairs` as every split."""

    def prepare_with_flags(flags="", seed=1, pairs=None, target="en", name="data"):
        directory, grammar = tmp_path_factory.mktemp("corpus") / "with space", Grammar(seed)
        directory.mkdir()
        command = ["prepare", "text", "--source-lang", "qaa", "--target-lang", target, "--keep-overlap"]
        for split, size in SIZES.items():
            sides = zip(*(pairs or [grammar.generate_pair()[::-1] for _ in range(size)]), strict=True)
            for code, lines in zip(("qaa", target), sides, strict=True):
                (directory / f"{split}.{code}").write_text("\n".join(lines) + "\n", encoding="utf-8")
            command += [f"--{split}", str(directory / split)]
        main([*command, "--tokenizer", "moses", "--out", str(directory / name), *flags.split()])
        return directory / name

    return prepare_with_flags


@pytest.fixture(scope="session")
def data_directory(prepare_dataset):
    return prepare_dataset()


@pytest.fixture
def make_run(tmp_path, data_directory):
    """Create a run whose hypotheses are the references, with each word dropped at `drop_rate`."""

    def make(
        row, seed=1, drop_rate=0.0, data_directory=data_directory, directory=None, split="test", **run_config
    ):
        run = tmp_path / "runs" / (directory or row) / f"seed{seed}"
        run.mkdir(parents=True, exist_ok=True)
        run_config |= {"row": row, "seed": seed, "data": os.path.relpath(data_directory, run)}
        (run / "run.json").write_text(json.dumps(run_config))
        rng = random.Random(f"{row} {seed}")
        (references,) = (
            path for path in (data_directory / "text").glob(f"{split}.*") if path.suffix != ".qaa"
        )
        lines = [
            " ".join(word for word in line.split() if rng.random() >= drop_rate) + "\n"
            for line in references.read_text(encoding="utf-8").splitlines()
        ]
        (run / f"{split}.hyp").write_text("".join(lines), encoding="utf-8")
        return run

    return make


@pytest.fixture
def run_report(tmp_path, capsys):
    """Run the command with --out, and return the records of scores.csv."""

    def run(*args):
        capsys.readouterr()
        main(["report", *map(str, args), "--out", str(tmp_path / "out")])
        with (tmp_path / "out" / "scores.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    return run


@pytest.fixture
def run_expecting_error(run_report, capsys):
    """Run a report that must fail with one line, and return that line."""

    def run(*args):
        with pytest.raises(SystemExit) as exit_info:
            run_report(*args)
        output = capsys.readouterr()
        assert exit_info.value.code
        assert output.out == ""
        *_, line = lines = output.err.splitlines()
        assert all(progress_line.startswith("Translating") for progress_line in lines[:-1])
        return line

    return run

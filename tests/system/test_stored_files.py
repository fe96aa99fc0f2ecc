"""Files that an earlier commit wrote must still load, decode and resume.

tests/fixtures/generate.py wrote the archive with the code of the commit in its name. Every path inside it is
relative to its root. Set ALL_DRY_RUNS=1 to compare every stored dry run, which takes over a minute.
"""

import json
import os
import re
import shlex
import shutil
import tarfile
from pathlib import Path

import fairseq
import pytest
import torch

from fairseq_advreg.corpora.pipeline import Pipeline
from fairseq_advreg_tools.cli.main import main
from tests.helpers import commands, forked_training

ARCHIVE_PATH = commands.ROOT / "tests" / "fixtures" / "7ca1beb.tar.xz"
with tarfile.open(ARCHIVE_PATH) as archive:
    STORED_FILES = {member.name: archive.extractfile(member).read() for member in archive}
STORED_COMMANDS = json.loads(STORED_FILES["expected/commands.json"])
DATASETS, MODELS, RECIPE_RUNS = (STORED_COMMANDS[key] for key in ("datasets", "models", "recipes"))
DRY_RUNS = json.loads(STORED_FILES["expected/dry_runs.json"])
DEFAULT_DRY_RUNS = [
    "recipes/iwslt/iwslt14.sh --dry-run --size full --paper",
    "recipes/tatoeba/table3.sh --dry-run --size small",
]
# One Adam update moves a weight by at most lr * (1 - beta1) / sqrt(1 - beta2), and lr is at most 1e-2.
MAX_WEIGHT_CHANGE = 0.032


@pytest.fixture(autouse=True)
def extract_archive(tmp_path, monkeypatch):
    for name, contents in STORED_FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(contents)
    monkeypatch.chdir(tmp_path)


def read_files(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def read_lines(path):
    return Path(path).read_text(encoding="utf-8").splitlines()


def run_prepare(name, output_directory):
    """Add the flags that CHANGELOG.md gives for datasets with the former default tokenizer."""
    arguments = shlex.split(DATASETS[name])
    flags = {"tatoeba": "--tokenizer moses --case lower", "text": "--tokenizer moses"}.get(arguments[0], "")
    main(["prepare", *arguments, *flags.split(), "--out", output_directory])


def run_recipe(command):
    script, _, arguments = command.partition(" ")
    return commands.run_command(commands.ROOT / script, arguments)


def normalize_scores(contents):
    """Remove sacrebleu's version, and round numbers, whose last digit depends on the Python version."""
    text = re.sub(r"\|version:[\w.]+", "", contents.decode())
    return re.sub(r"\d+\.\d{10,}", lambda number: f"{float(number[0]):.9f}", text)


def assert_weights_restored(resumed, stored):
    torch.testing.assert_close(dict(resumed), dict(stored), rtol=0, atol=MAX_WEIGHT_CHANGE)


def assert_adam_state_restored(resumed, stored):
    """Check that each parameter index kept its step count and its second moment across one update."""
    assert stored
    assert resumed.keys() == stored.keys()
    for index, state in stored.items():
        assert resumed[index]["step"] == state["step"] + 1
        assert resumed[index]["exp_avg_sq"].shape == state["exp_avg_sq"].shape
        # beta2 is at least 0.98, and the new term is not negative.
        assert (resumed[index]["exp_avg_sq"] >= 0.97 * state["exp_avg_sq"] - 1e-30).all()


def assert_same_hypotheses(output, name):
    expected = Path("expected", f"{name}.txt").read_text(encoding="utf-8")
    assert commands.parse_output_column(output, "H") == commands.parse_output_column(expected, "H")
    scores, expected_scores = (
        list(map(float, commands.parse_output_column(text, "H", 1))) for text in (output, expected)
    )
    assert scores == pytest.approx(expected_scores, abs=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_generate_reproduces_stored_hypotheses(name):
    model = MODELS[name]
    shutil.rmtree("inputs/encoder")  # the checkpoint must contain the pretrained network
    checkpoint_path = Path(model["run"], "checkpoint_last.pt")
    output = forked_training.run_decoding(
        "fairseq-generate", Path(model["data"]), checkpoint_path, model["generate_flags"]
    )
    assert_same_hypotheses(output, name)


def test_interactive_reproduces_stored_hypotheses_from_raw_text():
    model = MODELS["vat"]
    flags = f"{model['generate_flags']} --tokenizer prepared --input {model['data']}/raw/test.qaa"
    checkpoint_path = Path(model["run"], "checkpoint_last.pt")
    output = forked_training.run_decoding("fairseq-interactive", Path(model["data"]), checkpoint_path, flags)
    assert_same_hypotheses(output, "vat")


@pytest.mark.parametrize("name", MODELS)
def test_train_resumes_stored_checkpoint(name):
    if fairseq.__version__ == "0.12.2" and name != "lac":
        pytest.skip("fairseq 0.12.2 has eight more parameters per encoder layer than the stored Adam state")
    model = MODELS[name]
    shutil.rmtree("inputs/encoder")
    run_directory = Path(model["run"])
    stored = commands.load_checkpoint(run_directory)
    update_count = stored["optimizer_history"][-1]["num_updates"] + 1

    forked_training.train_and_read_log(
        Path(model["data"]), run_directory, f"{model['train_flags']} --max-update {update_count}"
    )

    resumed = commands.load_checkpoint(run_directory)
    assert resumed["optimizer_history"][-1]["num_updates"] == update_count
    assert_weights_restored(*(commands.filter_used_weights(state["model"]) for state in (resumed, stored)))
    assert_adam_state_restored(*(state["last_optimizer_state"]["state"] for state in (resumed, stored)))
    resumed_entry, stored_entry = (state["extra_state"]["fairseq_advreg"] for state in (resumed, stored))
    assert resumed_entry["words"] == stored_entry["words"]
    if name == "lac":
        resumed_critic, stored_critic = resumed_entry["critic"], stored_entry["critic"]
        assert resumed_critic["shape"] == stored_critic["shape"]
        assert_weights_restored(resumed_critic["weights"], stored_critic["weights"])
        assert_adam_state_restored(resumed_critic["optimizer"], stored_critic["optimizer"])


def test_transfer_initializes_generator_and_critic_from_stored_checkpoint():
    model = MODELS["lac"]
    flags = [f"--lac-transfer-{part} {model['run']}/checkpoint_last.pt" for part in ("generator", "critic")]

    forked_training.train_and_read_log(
        Path(model["data"]), Path("child"), " ".join([model["train_flags"], *flags, "--max-update 1"])
    )

    checkpoints = commands.load_checkpoint(Path("child")), commands.load_checkpoint(Path(model["run"]))
    assert_weights_restored(*(state["model"] for state in checkpoints))
    assert_weights_restored(
        *(state["extra_state"]["fairseq_advreg"]["critic"]["weights"] for state in checkpoints)
    )


@pytest.mark.parametrize("name", DATASETS)
def test_prepare_accepts_stored_dataset_as_up_to_date(name):
    expected = read_files(f"data/{name}")
    run_prepare(name, f"data/{name}")  # exits with an error if the manifest does not match the arguments
    assert read_files(f"data/{name}") == expected


@pytest.mark.parametrize("name", DATASETS)
def test_prepare_reproduces_stored_bytes(name):
    run_prepare(name, "output")
    actual, expected = read_files("output"), read_files(f"data/{name}")
    if name == "source-tokenizer":
        # transformers serialises source_tokenizer/, so those bytes and their checksums vary with its version.
        for files in (actual, expected):
            files["manifest.json"] = json.loads(files["manifest.json"])
            for entries in (files, files["manifest.json"]["outputs"]):
                for path in [path for path in entries if path.startswith("source_tokenizer/")]:
                    del entries[path]
    assert actual == expected


@pytest.mark.parametrize("name", DATASETS)
def test_pipeline_tokenizes_like_stored_dataset(name):
    directory = Path("data", name)
    language = json.loads((directory / "manifest.json").read_bytes())["settings"]["source_lang"]
    raw_lines, expected = (read_lines(directory / kind / f"test.{language}") for kind in ("raw", "text"))
    assert list(map(Pipeline(directory).tokenize, raw_lines)) == expected


@pytest.mark.parametrize("name", RECIPE_RUNS)
def test_recipe_leaves_finished_run_unchanged(name):
    expected = read_files("runs")
    output = run_recipe(RECIPE_RUNS[name])
    assert read_files("runs") == expected
    assert f"test BLEU {read_lines(f'runs/qaa/{name}/seed1/test.bleu')[0]}" in output


@pytest.mark.parametrize("command", DRY_RUNS if os.environ.get("ALL_DRY_RUNS") else DEFAULT_DRY_RUNS)
def test_recipe_dry_run_prints_stored_commands(command):
    output = run_recipe(command).replace(" --tokenizer moses --case lower", " --case lower")
    arguments, expected = (list(map(shlex.split, text.splitlines())) for text in (output, DRY_RUNS[command]))
    for line in arguments:
        if "--user-dir" in line:
            line[line.index("--user-dir") + 1] = "fairseq_advreg"
    assert arguments == expected


@pytest.mark.parametrize("source", ["runs", "report/scores.json"])
def test_report_reproduces_stored_scores(source):
    main(["report", source, "--out", "output"])
    actual, expected = read_files("output"), read_files("report")
    for name in expected:
        assert normalize_scores(actual[name]) == normalize_scores(expected[name])

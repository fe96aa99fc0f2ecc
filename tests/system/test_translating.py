"""The examples, and raw sentences through a trained model."""

import itertools

import pytest

from examples.translate import translate
from fairseq_advreg_tools.cli.main import main
from tests.helpers.commands import PLUGIN_FLAGS, ROOT, parse_log_records, parse_output_column, run_command

SUBJECTS = {"Heute ruft Tom": "Now Tom calls", "Wir rufen": "We call", "Ruf nicht": "Don't call"}
OBJECTS = {"Anna.": "Anna.", "Berlin, bitte!": "Berlin, please!", '"Hilfe"?': '"help"?'}
PAIRS = {
    f"{subject} {object_phrase}": f"{SUBJECTS[subject]} {OBJECTS[object_phrase]}"
    for subject, object_phrase in itertools.product(SUBJECTS, OBJECTS)
}
SIZES = {"layers": 1, "embed_dim": 32, "ffn_embed_dim": 64}


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    """Prepare lower-cased data, so that every capital in a translation must be restored."""
    work_directory = tmp_path_factory.mktemp("translating")
    for language, sentences in (("de", PAIRS), ("en", PAIRS.values())):
        (work_directory / f"all.{language}").write_text("\n".join(sentences))
    splits = [f"--{split}={work_directory / 'all'}" for split in ("train", "valid", "test")]
    flags = "--source-lang de --target-lang en --case lower --bpe-merges 25 --keep-overlap"
    main(["prepare", "text", *splits, *flags.split(), f"--out={work_directory / 'my data'}"])
    return work_directory


@pytest.fixture(scope="module")
def checkpoint_path(work_directory):
    """Train a tiny version of the hydra example until it memorizes the sentences."""
    output = run_command(
        "fairseq-hydra-train --config-name vat --config-dir",
        ROOT / "examples/hydra",
        f""" "common.user_dir='{PLUGIN_FLAGS[1]}'" "task.data='{work_directory}/my data/bin'" """,
        f"checkpoint.save_dir={work_directory} hydra.run.dir={work_directory} "
        "common.cpu=true model.dropout=0",
        *(f"model.{side}.{name}={size}" for side in ("encoder", "decoder") for name, size in SIZES.items()),
        "optimization.max_epoch=120 optimization.lr=[0.01] lr_scheduler.warmup_updates=20",
        "checkpoint.save_interval=120 dataset.disable_validation=true dataset.num_workers=0",
    )
    assert "vat_loss" in output
    return work_directory / "checkpoint_last.pt"


def test_interactive_translates_raw_sentences(work_directory, checkpoint_path):
    (work_directory / "input").write_bytes(("\ufeff" + "\r\n".join(PAIRS)).encode())
    command = (
        "fairseq-interactive",
        work_directory / "my data/bin",
        *PLUGIN_FLAGS,
        "--path",
        checkpoint_path,
        "--cpu",
    )
    output = run_command(
        *command, "--tokenizer prepared --buffer-size 100 --max-tokens 400 --input", work_directory / "input"
    )
    assert "@@" in parse_output_column(output, "H")[0]
    assert parse_output_column(output, "D") == list(PAIRS.values())


def test_translate_example_translates_raw_sentences(work_directory, checkpoint_path):
    assert translate(work_directory / "my data", checkpoint_path, list(PAIRS)) == list(PAIRS.values())


def test_add_vat_example_logs_vat_loss(work_directory):
    sizes = (
        f"--{side}-{name.replace('_', '-')} {n}"
        for side in ("encoder", "decoder")
        for name, n in SIZES.items()
    )
    flags = "--cpu --max-update 1 --num-workers 0 --log-format json --no-save --save-dir"
    output = run_command(
        ROOT / "examples/add_vat.sh", work_directory / "my data/bin", *sizes, flags, work_directory / "unused"
    )
    assert float(parse_log_records(output, "train")[0]["train_vat_loss"]) > 0

"""`export` on stored checkpoints of each architecture, and the researchers' own set-ups."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import torch

from fairseq_advreg_tools.cli.main import main
from fairseq_advreg_tools.pipeline import Pipeline
from fairseq_advreg_tools.translation import Translator
from tests.helpers import commands, forked_training

VAT_CHECKPOINT = "runs/qaa/vat/seed1/checkpoint_last.pt"


@pytest.fixture(autouse=True)
def extract_archive(tmp_path, monkeypatch):
    with tarfile.open(commands.ROOT / "tests/fixtures/7ca1beb.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def run_export(arguments):
    main(["export", *arguments.split(), "--out", "model"])
    return json.loads(Path("model/model.json").read_text())


def translate_test_set(data_directory):
    sources = Path(data_directory, "raw/test.qaa").read_text().splitlines()
    return list(Translator("model", beam_size=1, quantize=False).translate_lines(sources))


def generate_test_set(data_directory, checkpoint_path):
    flags = "--cpu --num-workers 0 --beam 1 --max-len-a 2 --max-len-b 12"
    output = forked_training.run_decoding("fairseq-generate", Path(data_directory), checkpoint_path, flags)
    return list(map(Pipeline(Path(data_directory)).decode, commands.parse_output_column(output, "H")))


@pytest.mark.parametrize("name", ["vat", "lac", "pretrained_transformer"])
def test_exported_model_translates_like_fairseq(name):
    stored = json.loads(Path("expected/commands.json").read_text())["models"][name]
    checkpoint_path = Path(stored["run"], "checkpoint_last.pt")
    expected = generate_test_set(stored["data"], checkpoint_path)
    shutil.rmtree("inputs")
    assert run_export(f"{checkpoint_path} --data {stored['data']}/bin")["has_ctranslate2"] == (name == "vat")
    shutil.move(stored["data"], "moved")
    assert translate_test_set("moved") == expected


def test_checkpoints_are_averaged_and_open_in_fairseq():
    checkpoint = torch.load(VAT_CHECKPOINT)
    original = {name: weight.clone() for name, weight in checkpoint["model"].items()}
    checkpoint["model"] = {
        name: weight * (1.2 if weight.dim() == 2 else 1) for name, weight in original.items()
    }
    torch.save(checkpoint, "scaled.pt")
    run_export(f"{VAT_CHECKPOINT} scaled.pt --data data/tatoeba")
    averaged = torch.load("model/checkpoint.pt")
    assert "last_optimizer_state" not in averaged
    for name, weight in commands.filter_used_weights(original).items():
        torch.testing.assert_close(averaged["model"][name], weight * (1.1 if weight.dim() == 2 else 1))
    assert generate_test_set("data/tatoeba", Path("model/checkpoint.pt")) == translate_test_set(
        "data/tatoeba"
    )


@pytest.mark.parametrize(
    ("flags", "is_converted"),
    [
        (
            "--encoder-normalize-before --decoder-normalize-before --activation-fn gelu",
            True,
        ),
        ("--layernorm-embedding --no-scale-embedding --encoder-learned-pos", True),
        ("--decoder-normalize-before", False),
        ("--no-token-positional-embeddings", False),
        ("--decoder-attention-heads 2", False),
    ],
)
def test_only_a_faithful_conversion_is_used(flags, is_converted):
    forked_training.train_and_read_log(
        Path("data/tatoeba"),
        Path("run"),
        f"{commands.SMALL_TRANSFORMER} --criterion adv_ce --max-update 1 {flags}",
    )
    assert run_export("run/checkpoint_last.pt --data data/tatoeba")["has_ctranslate2"] == is_converted
    assert Path("model/ctranslate2").exists() == is_converted


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            f"{VAT_CHECKPOINT} checkpoints/lac/checkpoint_last.pt --data data/tatoeba",
            "architectures or sizes differ",
        ),
        (f"{VAT_CHECKPOINT} unrelated.pt --data data/tatoeba", "weights are unrelated"),
        (f"{VAT_CHECKPOINT} --data data/words", "trained on"),
        (f"{VAT_CHECKPOINT} --data inputs", "neither a manifest.json"),
        (f"{VAT_CHECKPOINT} --data data-bin", "--bpe-codes"),
        (f"{VAT_CHECKPOINT} --data data-bin --bpe-codes data/sato/bpe.codes", "forms only"),
        ("inputs/qaa.txt --data data/tatoeba", "cannot read the checkpoint"),
    ],
)
def test_invalid_export_names_the_cause_and_writes_nothing(capsys, arguments, message):
    shutil.copytree("data/tatoeba/bin", "data-bin")
    checkpoint = torch.load(VAT_CHECKPOINT)
    checkpoint["model"] = {name: torch.randn(weight.shape) for name, weight in checkpoint["model"].items()}
    torch.save(checkpoint, "unrelated.pt")
    with pytest.raises(SystemExit):
        run_export(arguments)
    assert message in capsys.readouterr().err
    assert not Path("model").exists()


def test_stock_data_bin_is_exported_and_reported():
    shutil.copytree("data/tatoeba/bin", "data-bin")
    run_export(f"{VAT_CHECKPOINT} --data data-bin --bpe-codes data/tatoeba/bpe.codes --tokenizer moses")
    expected = generate_test_set("data/tatoeba", Path(VAT_CHECKPOINT))
    assert translate_test_set("data/tatoeba") == [sentence.lower() for sentence in expected]

    for name in ("plain", "vat"):
        Path(f"runs/qaa/{name}/seed1/run.json").unlink()
    scores = []
    for data_directory in ("data-bin", "data/tatoeba/bin"):
        main(["report", "runs", "--data", data_directory, "--out", "scores"])
        rows = json.loads(Path("scores/scores.json").read_text())["comparisons"][0]["rows"]
        scores.append([row["runs"][0]["scores"]["chrf3"] for row in rows])
    assert scores[0] == scores[1] and min(scores[0]) > 0


def test_plugin_works_from_another_user_directory():
    Path("my_plugin").mkdir()
    Path("my_plugin/__init__.py").write_text(
        "import fairseq_advreg\n"
        "from fairseq.models import register_model_architecture\n"
        "from fairseq.models.transformer import tiny_architecture\n"
        "register_model_architecture('transformer', 'my_transformer')(lambda args: tiny_architecture(args))\n"
    )
    flags = "--user-dir my_plugin --arch my_transformer --criterion vat_kl --max-update 1 --save-dir run"
    output = commands.run_command("fairseq-train data/tatoeba/bin", commands.TRAINING_FLAGS, flags)
    assert float(commands.parse_log_records(output, "train")[0]["train_vat_loss"]) > 0
    commands.run_command(
        "fairseq-advreg export run/checkpoint_last.pt --data data/tatoeba --out model --user-dir my_plugin"
    )
    assert len(translate_test_set("data/tatoeba")) == 11


def test_help_lists_the_flags_of_the_selected_components():
    flags = "--criterion wgan_gp_critic --task lac -a rnnsearch --help"
    output = commands.run_command("fairseq-train", *commands.PLUGIN_FLAGS, flags)
    for flag in ("--adv-epsilon", "--vat-xi", "--critic-steps", "--lac-transfer-critic", "--lac-cell"):
        assert flag in output

import json
import sys

import pytest
import transformers
from fairseq.data import Dictionary, data_utils

from fairseq_advreg_tools.text.pretrained_tokenizer import get_symbol_ids
from tests.tools.tiny_models import save_tiny_model


@pytest.fixture
def tatoeba_arguments(write_file, pairs):
    rows = [*pairs, ("She has no cup.", "Dia don't [SEP] # ☕ café.")]
    return "tatoeba", write_file("ind.txt", rows), "--source-lang", "ind"


def load_binarized(output_directory, split, code):
    dictionary = Dictionary.load(str(output_directory / "bin" / f"dict.{code}.txt"))
    return dictionary, data_utils.load_indexed_dataset(
        str(output_directory / "bin" / f"{split}.ind-eng.{code}")
    )


@pytest.mark.parametrize(
    ("model_type", "segmentation_flags"), [("bert", ["--words"]), ("albert", []), ("xlm-roberta", [])]
)
def test_only_source_uses_pretrained_token_ids(
    tatoeba_arguments, run_prepare, output_directory, tmp_path, model_type, segmentation_flags
):
    model = save_tiny_model(model_type, tmp_path / "my model")
    assert f"Source: subwords of {model}" in run_prepare(
        *tatoeba_arguments, "--source-tokenizer", model, *segmentation_flags
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    ids = get_symbol_ids(transformers.AutoTokenizer.from_pretrained(output_directory / "source_tokenizer"))
    for split in ("train", "valid", "test"):
        dictionary, sources = load_binarized(output_directory, split, "ind")
        source_ids = [[ids[dictionary[index]] for index in [dictionary.bos(), *row]] for row in sources]
        assert (
            source_ids
            == tokenizer((output_directory / "raw" / f"{split}.ind").read_text().splitlines()).input_ids
        )

    dictionary, targets = load_binarized(output_directory, "train", "eng")
    text = (output_directory / "text" / "train.eng").read_text().splitlines()
    assert [dictionary.string(row, "subword_nmt") for row in targets] == text
    assert (output_directory / "bpe.codes").exists() == (not segmentation_flags)
    assert "membeli" not in dictionary


def test_literal_pad_becomes_unknown_token(write_file, pairs, run_prepare, output_directory, tmp_path):
    table = write_file("ind.txt", [(english, f"{indonesian} <pad>") for english, indonesian in pairs])
    model = save_tiny_model("albert", tmp_path / "model")
    run_prepare("tatoeba", table, "--source-lang", "ind", "--source-tokenizer", model)
    dictionary, sources = load_binarized(output_directory, "train", "ind")
    assert {int(row[-2]) for row in sources} == {dictionary.unk()}


def test_manifest_without_source_tokenizer_is_up_to_date(
    tatoeba_arguments, run_prepare, run_expecting_error, output_directory
):
    run_prepare(*tatoeba_arguments)
    manifest = json.loads((output_directory / "manifest.json").read_text())
    del manifest["settings"]["source_tokenizer"]
    (output_directory / "manifest.json").write_text(json.dumps(manifest))
    assert "already prepared" in run_prepare(*tatoeba_arguments)
    assert "--source-tokenizer unset" in run_expecting_error(
        *tatoeba_arguments, "--source-tokenizer", output_directory / "model"
    )


def test_unusable_models_are_rejected(
    tatoeba_arguments, run_expecting_error, output_directory, tmp_path, monkeypatch
):
    model = tmp_path / "model"
    flags = *tatoeba_arguments, "--source-tokenizer", model
    assert f"cannot load {model}" in run_expecting_error(*flags)
    assert "omit --source-vocab" in run_expecting_error(*flags, "--words", "--source-vocab", "9")
    transformers.RobertaConfig().save_pretrained(model)
    assert "is a roberta model" in run_expecting_error(*flags)
    transformers.BertConfig().save_pretrained(model)
    assert "has no tokenizer" in run_expecting_error(*flags)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "needs transformers: pip install" in run_expecting_error(*flags)
    assert not output_directory.exists()


def test_full_disk_error_names_output_directory(
    tatoeba_arguments, run_expecting_error, output_directory, tmp_path, monkeypatch, capsys
):
    def raise_disk_full(*_, **__):
        raise Exception("No space left on device (os error 28)")

    model = save_tiny_model("bert", tmp_path / "model")
    capsys.readouterr()
    monkeypatch.setattr(transformers.PreTrainedTokenizerBase, "save_pretrained", raise_disk_full)
    assert f"cannot write {output_directory}: No space left" in run_expecting_error(
        *tatoeba_arguments, "--source-tokenizer", model
    )


def test_custom_model_code_is_not_executed(tatoeba_arguments, run_expecting_error, tmp_path):
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "custom.py").write_text("raise SystemExit(0)")
    assert "custom code" in run_expecting_error(*tatoeba_arguments, "--source-tokenizer", tmp_path)

"""The pretrained encoder and unknown-word replacement, through the real commands."""

import shutil

import torch
import transformers

from fairseq_advreg_tools.cli.main import main
from tests.helpers import factories, forked_training
from tests.helpers.commands import filter_used_weights, parse_output_column
from tests.helpers.forked_training import assert_identical, train_and_read_log
from tests.tools.tiny_models import save_tiny_model

RNNSEARCH_FLAGS = (
    "--arch rnnsearch --encoder-embed-dim 16 --decoder-embed-dim 16 --encoder-hidden-size 16 "
    "--decoder-hidden-size 32 --lr 0.02"
)


def decode_last_checkpoint(command, data_directory, directory, *flags):
    return forked_training.run_decoding(
        command, data_directory, directory / "checkpoint_last.pt", "--cpu --beam 2 --max-len-b 15", *flags
    )


def test_pretrained_encoder_resumes_and_decodes_without_model_directory(prepare_corpus, tmp_path):
    model = save_tiny_model("bert", tmp_path / "my bert")
    data_directory = prepare_corpus("--source-tokenizer", str(model))
    flags = (
        f"{RNNSEARCH_FLAGS} --lr 0.005 --lac-pretrained-encoder '{model}' "
        "--criterion adv_ce --max-tokens 1500"
    )
    train_and_read_log(data_directory, tmp_path, f"{flags} --max-update 8")
    shutil.rmtree(model)
    assert "Loaded checkpoint" in train_and_read_log(data_directory, tmp_path, f"{flags} --max-update 16")
    checkpoint = torch.load(tmp_path / "checkpoint_last.pt", weights_only=True)
    assert checkpoint["optimizer_history"][-1]["num_updates"] == 16

    generated = decode_last_checkpoint("fairseq-generate", data_directory, tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(data_directory / "source_tokenizer")
    sentences = (data_directory / "raw" / "test.qaa").read_text().splitlines()
    (tmp_path / "subwords").write_text(
        "".join(" ".join(tokenizer.tokenize(sentence)) + "\n" for sentence in sentences)
    )
    # The flag --left-pad-source turns left padding off.
    interactive_output = decode_last_checkpoint(
        "fairseq-interactive",
        data_directory,
        tmp_path,
        "--buffer-size 50 --batch-size 50 --left-pad-source --input",
        tmp_path / "subwords",
    )
    assert len(parse_output_column(generated, "H")) == 101
    for kind in "SH":
        assert parse_output_column(interactive_output, kind) == parse_output_column(generated, kind)


def test_pretrained_transformer_resumes_exactly_and_decodes_without_model_directory(prepare_corpus, tmp_path):
    model = save_tiny_model("xlm-roberta", tmp_path / "my network")
    data_directory = prepare_corpus("--source-tokenizer", str(model))
    flags = f"--arch pretrained_transformer {factories.LAYER_FLAGS} --lac-pretrained-encoder '{model}' "
    flags += "--criterion adv_ce --lr 0.005 --max-tokens 8000"
    uninterrupted, resumed = tmp_path / "uninterrupted", tmp_path / "resumed"
    train_and_read_log(data_directory, uninterrupted, f"{flags} --max-epoch 2")
    train_and_read_log(data_directory, resumed, f"{flags} --max-epoch 1")
    shutil.rmtree(model)
    assert "Loaded checkpoint" in train_and_read_log(data_directory, resumed, f"{flags} --max-epoch 2")
    weights = [
        torch.load(directory / "checkpoint_last.pt", weights_only=True)["model"]
        for directory in (uninterrupted, resumed)
    ]
    assert_identical(*map(filter_used_weights, weights))

    interactive_flags = (
        "--tokenizer prepared --buffer-size 50 --batch-size 50 --input",
        data_directory / "raw" / "test.qaa",
    )
    expected = parse_output_column(decode_last_checkpoint("fairseq-generate", data_directory, resumed), "H")
    assert len(expected) == 101
    assert (
        parse_output_column(
            decode_last_checkpoint("fairseq-interactive", data_directory, resumed, *interactive_flags), "H"
        )
        == expected
    )


def test_replace_unk_uses_fairseq_alignments(prepare_corpus, tmp_path, capsys):
    data_directory = prepare_corpus("--words", "--source-vocab", "64", "--target-vocab", "24")
    source = data_directory / "text" / "test.qaa"
    train_and_read_log(data_directory, tmp_path, f"{RNNSEARCH_FLAGS} --max-epoch 3")
    capsys.readouterr()

    def run_replace_unk(output):
        (tmp_path / "output").write_text(output)
        main(["replace-unk", str(tmp_path / "output"), "--source", str(source)])
        return capsys.readouterr().out.splitlines()

    generated = decode_last_checkpoint("fairseq-generate", data_directory, tmp_path, "--print-alignment")
    assert all("<unk>" in " ".join(parse_output_column(generated, kind)) for kind in "SH")
    translations = run_replace_unk(generated)
    rows = (
        source.read_text().splitlines(),
        parse_output_column(generated, "H"),
        parse_output_column(generated, "A"),
        translations,
    )
    for sentence, original_tokens, alignments, replaced_tokens in zip(
        *([line.split() for line in row] for row in rows), strict=True
    ):
        for old, alignment, new in zip(original_tokens, alignments, replaced_tokens, strict=True):
            assert new == (sentence[int(alignment.split("-")[0])] if old == "<unk>" else old)

    # Batches of one sentence have no padding, so equal output shows that the indices above exclude it.
    interactive_output = decode_last_checkpoint(
        "fairseq-interactive", data_directory, tmp_path, "--print-alignment --nbest 2 --input", source
    )
    assert run_replace_unk(interactive_output) == translations

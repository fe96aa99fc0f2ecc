import json
from argparse import Namespace

import pytest
from fairseq.data import Dictionary, data_utils, encoders

from fairseq_advreg_tools.errors import DataError
from fairseq_advreg_tools.fileio import read_lines
from fairseq_advreg_tools.pipeline import Pipeline
from tests.tools.tiny_models import save_tiny_model


@pytest.fixture
def make_pipeline(write_file, pairs, run_prepare, output_directory):
    def make_pipeline(*flags, transform=str):
        extra_pairs = [(f"Now Tom and I see {n} cats.", f"Kini Tom dan saya melihat {n}.") for n in range(20)]
        table = write_file("ind.txt", [tuple(map(transform, pair)) for pair in pairs + extra_pairs])
        run_prepare(
            "tatoeba", table, "--source-lang", "ind", "--tokenizer", "moses", "--case", "lower", *flags
        )
        return Pipeline(output_directory)

    return make_pipeline


@pytest.mark.parametrize(
    "flags",
    [
        "--bpe-merges 20",
        "--tokenizer reversible --case true",
        "--case keep --tokenizer none --words",
        "--source-tokenizer",
    ],
)
def test_encode_matches_binarized_data(make_pipeline, output_directory, tmp_path, flags):
    model = [save_tiny_model("bert", tmp_path / "model")] if flags == "--source-tokenizer" else []
    pipeline = make_pipeline(*flags.split(), *model)
    for side, code in (("source", "ind"), ("target", "eng")):
        dictionary = Dictionary.load(str(output_directory / "bin" / f"dict.{code}.txt"))
        binary = data_utils.load_indexed_dataset(str(output_directory / "bin" / f"train.ind-eng.{code}"))
        raw = [f"\ufeff {line}\r\n" for line in read_lines(output_directory / "raw" / f"train.{code}")]
        assert [pipeline.encode(line, side) for line in raw] == [dictionary.string(row) for row in binary]
        assert [pipeline.tokenize(line, side) for line in raw] == read_lines(
            output_directory / "text" / f"train.{code}"
        )


@pytest.mark.parametrize("case", ["lower", "true", "keep"])
def test_decode_restores_case_and_spacing(make_pipeline, case):
    pipeline = make_pipeline("--case", case, "--bpe-merges", 20)
    sentence = 'She said "tea", and I don\'t see Tom (yet). Now: rice?'
    assert "@@ " in pipeline.encode(sentence, "target")
    assert pipeline.decode(pipeline.encode(sentence, "target")) == sentence
    assert pipeline.decode(pipeline.tokenize(sentence, "target")) == sentence
    assert pipeline.decode("Ri@@ ce fi@@") == "Rice fi"
    assert pipeline.decode("") == pipeline.encode(" ") == ""


def test_fairseq_bpe_matches_split_subwords(make_pipeline, output_directory):
    pipeline = make_pipeline("--bpe-merges", 40)
    fairseq_bpe = encoders.build_bpe(
        Namespace(bpe="subword_nmt", bpe_codes=str(output_directory / "bpe.codes"))
    )
    text = read_lines(output_directory / "text/train.ind")
    assert list(map(fairseq_bpe.encode, text)) == list(map(pipeline.split_subwords, text))


def test_pipeline_supports_reverse_direction(make_pipeline, output_directory):
    forward, reverse = make_pipeline(), Pipeline(output_directory, source_lang="eng")
    assert reverse.encode("I don't.") == forward.encode("I don't.", "target") != forward.encode("I don't.")
    assert reverse.decode("kini tom dan i .") == "Kini Tom dan i."


def test_decode_adds_no_capitals_for_lowercase_corpus(make_pipeline):
    assert make_pipeline("--case", "true", transform=str.lower).decode("she sees tom .") == "she sees tom."


def test_pipeline_rejects_unprepared_directory(tmp_path):
    with pytest.raises(DataError, match=r"no manifest\.json"):
        Pipeline(tmp_path)


def remove_casing_information(directory, case):
    """Remove the files and fields that are optional in format version 1."""
    manifest = json.loads((directory / "manifest.json").read_text())
    del manifest["capitalized"], manifest["settings"]["source_tokenizer"]
    for model in directory.glob("truecase.*") if case == "lower" else []:
        model.unlink()
        del manifest["outputs"][model.name]
    (directory / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("case", "transform", "expected"),
    [
        ("lower", str, "Now Tom and I."),
        ("true", str, "Now tom and i."),
        ("lower", str.lower, "now tom and i."),
    ],
)
def test_decode_relearns_missing_casing_information(
    make_pipeline, output_directory, case, transform, expected
):
    assert make_pipeline("--case", case, transform=transform).decode("now tom and i .") == expected
    remove_casing_information(output_directory, case)
    before = sorted(output_directory.rglob("*"))
    assert make_pipeline("--case", case, transform=transform).decode("now tom and i .") == expected
    assert sorted(output_directory.rglob("*")) == before


def test_decode_fails_without_casing_information_or_raw_text(make_pipeline, output_directory):
    make_pipeline()
    remove_casing_information(output_directory, "lower")
    (output_directory / "raw/train.eng").unlink()
    with pytest.raises(DataError, match="prepare the corpus again"):
        Pipeline(output_directory).decode("tom .")


@pytest.mark.parametrize("key", ["corpus", "outputs", "kept"])
def test_corrupt_manifest_error_names_missing_key(
    make_pipeline, run_expecting_error, write_file, pairs, output_directory, key
):
    make_pipeline()
    path = output_directory / "manifest.json"
    path.write_text(path.read_text().replace(f'"{key}"', '"other"'))
    assert f'manifest.json has no "{key}"' in run_expecting_error(
        "tatoeba", write_file("ind.txt", pairs), "--source-lang", "ind"
    )


def test_corrupt_settings_error_names_invalid_key(make_pipeline, output_directory):
    manifest_path = make_pipeline().dataset.manifest_path
    manifest_path.write_text(manifest_path.read_text().replace('"max_length": 175', '"max_length": "x"'))
    with pytest.raises(DataError, match="\"max_length\" is 'x'"):
        Pipeline(output_directory)

import json
import shutil

import pytest
from fairseq.data import Dictionary, data_utils

from fairseq_advreg_tools.fileio import read_lines
from tests.tools.iwslt_releases import make_tgz, make_zip

SPLITS = ("train", "valid", "test")


def read_manifest(output_directory):
    return json.loads((output_directory / "manifest.json").read_text())


def snapshot_directory(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def decode_binarized(output_directory, split, code):
    """Return the binarized sentences as fairseq reads them."""
    dictionary = Dictionary.load(str(output_directory / "bin" / f"dict.{code}.txt"))
    direction = "-".join(data_utils.infer_language_pair(str(output_directory / "bin")))
    dataset = data_utils.load_indexed_dataset(
        str(output_directory / "bin" / f"{split}.{direction}.{code}"), dictionary
    )
    return [dictionary.string(dataset[index], "subword_nmt") for index in range(len(dataset))]


@pytest.fixture
def tatoeba_arguments(write_file, pairs):
    return "tatoeba", write_file("ind.txt", pairs), "--source-lang", "ind"


@pytest.fixture
def make_text_arguments(write_file):
    """Return the arguments of `prepare text` for splits given as lists of English and Indonesian pairs."""

    def make_text_arguments(*splits):
        args = ["text", "--source-lang", "en", "--target-lang", "id"]
        for name, pairs in zip(SPLITS, splits, strict=True):
            write_file(f"{name}.en", [pair[:1] for pair in pairs])
            args += [f"--{name}", write_file(f"{name}.id", [pair[1:] for pair in pairs]).with_suffix("")]
        return args

    return make_text_arguments


def test_tatoeba_binarized_data_matches_input(write_file, pairs, run_prepare, output_directory):
    excluded = [pairs[0], ("", "Kosong."), ("She sees " + "salt " * 9, "Garam.")]
    path = write_file("ind.txt", pairs + excluded)
    stdout = run_prepare(
        "tatoeba", path, "--source-lang", "id", "--case", "lower", "--max-length", 9, "--train-size", 40
    )

    dropped = {"one side is empty": 1, "longer than 9 tokens": 1, "duplicate": 1, "beyond --train-size": 8}
    assert read_manifest(output_directory)["dropped"] == {"all": dropped}
    assert all(f"dropped {count}: {reason}" in stdout for reason, count in dropped.items())
    assert read_manifest(output_directory)["kept"] == {"train": 40, "valid": 6, "test": 6}
    assert read_lines(output_directory / "bin/dict.id.txt") == read_lines(
        output_directory / "bin/dict.eng.txt"
    )
    for split in SPLITS:
        raw = {code: read_lines(output_directory / "raw" / f"{split}.{code}") for code in ("eng", "id")}
        assert set(zip(*raw.values(), strict=True)) <= set(pairs)
        for code, sentences in raw.items():
            expected = [sentence.lower().replace(".", " .") for sentence in sentences]
            assert (
                decode_binarized(output_directory, split, code)
                == read_lines(output_directory / "text" / f"{split}.{code}")
                == expected
            )


def test_words_builds_separate_dictionaries_of_requested_size(
    tatoeba_arguments, run_prepare, output_directory
):
    run_prepare(*tatoeba_arguments, "--words", "--source-vocab", 8)
    assert read_manifest(output_directory)["dictionary"] == {"ind": 8, "eng": 24}
    assert "<unk>" in " ".join(decode_binarized(output_directory, "train", "ind"))
    assert "<unk>" not in " ".join(read_lines(output_directory / "text/train.ind"))
    assert not (output_directory / "bpe.codes").exists()


def test_overlap_is_dropped_from_earlier_split_unless_kept(
    make_text_arguments, pairs, run_prepare, output_directory
):
    test = [pairs[0], ("She isn't here.", "Dia pergi.")]
    valid = [pairs[1], ("She isn’t here .", "Dia keluar.")]
    train = [(pairs[0][0].upper(), "Lain."), ("Other.", pairs[1][1]), pairs[2], *pairs[2:]]
    run_prepare(*make_text_arguments(train, valid, test))
    assert read_manifest(output_directory)["kept"] == {"train": 58, "valid": 1, "test": 2}
    assert read_manifest(output_directory)["dropped"]["train"] == {
        "duplicate": 1,
        "source or target is also in valid": 1,
        "source or target is also in test": 1,
    }
    shutil.rmtree(output_directory)
    run_prepare(*make_text_arguments(train, valid, test), "--keep-overlap")
    assert read_manifest(output_directory)["kept"] == {"train": 61, "valid": 2, "test": 2}


def test_held_out_text_does_not_affect_models(make_text_arguments, pairs, run_prepare, output_directory):
    def learn_models(valid, test):
        shutil.rmtree(output_directory, ignore_errors=True)
        run_prepare(*make_text_arguments(pairs, [valid], [test]), "--max-length", 5)
        return [
            read_lines(output_directory / name) for name in ("bpe.codes", "truecase.en", "bin/dict.en.txt")
        ]

    assert learn_models(("a", "b"), ("c", "d")) == learn_models(("Zoo RICE " * 9, "x"), ("Quiz " * 9, "y"))
    assert read_lines(output_directory / "text/test.en") == [" ".join(["⇧ quiz"] * 9)]


@pytest.mark.parametrize("tokenizer", ["moses", "none"])
def test_binarized_data_round_trips_reserved_symbols(
    make_text_arguments, pairs, run_prepare, output_directory, tokenizer
):
    reserved_symbol_pairs = [
        (f"tea@@ <pad> {n}</s> <s>\u2028<UNK> a</w> @ @@@", f"teh\r{n} @@") for n in range(3)
    ]
    run_prepare(
        *make_text_arguments(
            pairs + reserved_symbol_pairs, [("chicher seam", "memel")], [("armer <pad>", "ika@@")]
        ),
        "--tokenizer",
        tokenizer,
    )
    for split in SPLITS:
        for code in ("en", "id"):
            assert decode_binarized(output_directory, split, code) == read_lines(
                output_directory / "text" / f"{split}.{code}"
            )
    assert (
        len(decode_binarized(output_directory, "train", "en"))
        == len(decode_binarized(output_directory, "train", "id"))
        == 63
    )


@pytest.mark.parametrize("segmentation_flags", [("--bpe-merges", 30), ("--words", "--source-vocab", 9)])
def test_like_reuses_models_in_reverse_direction(
    make_text_arguments, pairs, run_prepare, output_directory, segmentation_flags
):
    run_prepare(*make_text_arguments(pairs[2:], pairs[:1], pairs[1:2]), *segmentation_flags)
    first = output_directory.rename(output_directory.with_name("first"))
    more = make_text_arguments(
        [*pairs[2:], *[(f"Zoo Rice {n}", f"Kebun Nasi {n}") for n in range(9)]], pairs[:1], pairs[1:2]
    )
    run_prepare(
        *more,
        first / "raw/train",
        "--like",
        first,
        "--source-lang",
        "id",
        "--target-lang",
        "en",
        "--keep-overlap",
    )

    assert read_manifest(output_directory)["kept"] == {"train": 67, "valid": 1, "test": 1, "test1": 58}
    for name in ("truecase.en", "truecase.id", "bin/dict.en.txt", "bin/dict.id.txt"):
        assert read_lines(output_directory / name) == read_lines(first / name)
    for code in ("en", "id"):
        assert decode_binarized(output_directory, "test1", code) == decode_binarized(first, "train", code)
    assert (output_directory / "bin/test1.id-en.en.bin").read_bytes() == (
        first / "bin/train.en-id.en.bin"
    ).read_bytes()


def test_like_rejects_changed_settings_or_models(
    make_text_arguments, pairs, run_prepare, run_expecting_error, output_directory
):
    args = make_text_arguments(pairs[2:], pairs[:1], pairs[1:2])
    run_prepare(*args)
    first = output_directory.rename(output_directory.with_name("first"))
    assert "--case true (now lower)" in run_expecting_error(*args, "--like", first, "--case", "lower")
    assert "for en and id" in run_expecting_error(*args, "--like", first, "--target-lang", "de")
    assert "no manifest.json" in run_expecting_error(*args, "--like", first / "bin")
    run_prepare(*args, "--like", first)
    assert "already prepared" in run_prepare(*args, "--like", first, "--case", "true")
    (first / "truecase.en").write_text("RICE (1/1)\n")
    assert "prepared with --like" in run_expecting_error(*args, "--like", first)


def test_empty_split_is_rejected(make_text_arguments, pairs, run_expecting_error):
    assert "1 source or target is also in test" in run_expecting_error(
        *make_text_arguments(pairs, pairs[:1], pairs[:1])
    )


def test_rerun_reports_difference_without_overwriting(
    tatoeba_arguments, write_file, pairs, run_prepare, run_expecting_error, output_directory
):
    run_prepare(*tatoeba_arguments)
    before = snapshot_directory(output_directory)
    assert "already prepared" in run_prepare(*tatoeba_arguments)
    assert "--seed 1 (now 2)" in run_expecting_error(*tatoeba_arguments, "--seed", 2)
    write_file("ind.txt", pairs[1:])
    assert "other sentences" in run_expecting_error(*tatoeba_arguments)
    assert snapshot_directory(output_directory) == before

    write_file("ind.txt", pairs)
    (output_directory / "text/test.eng").write_text("edited\n")
    assert "text/test.eng" in run_expecting_error(*tatoeba_arguments)


def test_output_directory_must_be_empty_or_prepared(
    tatoeba_arguments, run_prepare, run_expecting_error, output_directory
):
    output_directory.mkdir(parents=True)
    (output_directory / "notes").write_text("mine")
    assert "no manifest.json" in run_expecting_error(*tatoeba_arguments)
    assert snapshot_directory(output_directory) == {output_directory / "notes": b"mine"}
    (output_directory / "notes").unlink()
    assert "Wrote" in run_prepare(*tatoeba_arguments)


def test_unwritable_output_directory_is_rejected(
    tatoeba_arguments, run_expecting_error, output_directory, monkeypatch
):
    output_directory.parent.write_text("a file")
    assert "Not a directory" in run_expecting_error(*tatoeba_arguments)
    output_directory.parent.unlink()
    output_directory.mkdir(parents=True)
    monkeypatch.chdir(output_directory)
    assert "current directory" in run_expecting_error(*tatoeba_arguments)


@pytest.mark.parametrize("pack", [make_zip, make_tgz])
def test_archive_member_name_is_not_used_as_path(pairs, run_prepare, output_directory, tmp_path, pack):
    archive_path = tmp_path / ("ind.zip" if pack is make_zip else "ind.tgz")
    archive_path.write_bytes(pack({"../../ind.txt": "\n".join(map("\t".join, pairs)), f"{tmp_path}/x": "x"}))
    assert "Read 60 pairs" in run_prepare("tatoeba", archive_path, "--source-lang", "ind")
    assert {*tmp_path.iterdir(), *output_directory.parent.iterdir()} == {
        archive_path,
        output_directory.parent,
        output_directory,
    }


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--source-lang", "en"], "both sides are English"),
        (["--source-lang", "pt.BR"], "pt-BR"),
        (["--source-vocab", "5000"], "need --words"),
        (["--words", "--bpe-merges", "100"], "not allowed with"),
        (["--max-length", "0"], "at least 1"),
        (["--max-length", "2"], "too few pairs: 0"),
        (["--first-column", "tur"], "neither"),
        (["--source-tokenizer", ""], "is empty"),
        (["--mirror", ""], "is empty"),
        (["--train-size", "60"], "60 were read"),
    ],
)
def test_invalid_flags_are_rejected(tatoeba_arguments, run_expecting_error, output_directory, flags, cause):
    assert cause in run_expecting_error(*tatoeba_arguments, *flags)
    assert not output_directory.exists()


def test_smaller_train_sample_is_subset_of_larger(make_text_arguments, pairs, run_prepare, output_directory):
    def sample_train(size):
        shutil.rmtree(output_directory, ignore_errors=True)
        run_prepare(*make_text_arguments(pairs[2:], pairs[:1], pairs[1:2]), "--train-size", size)
        return read_lines(output_directory / "raw/train.en")

    small_sample, more = sample_train(10), sample_train(30)
    assert (len(small_sample), len(more)) == (10, 30) and set(small_sample) < set(more)
    assert read_manifest(output_directory)["dropped"]["train"] == {"beyond --train-size": 28}

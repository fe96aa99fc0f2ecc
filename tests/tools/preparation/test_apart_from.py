import shutil

import pytest

from fairseq_advreg_tools.fileio import read_lines


def read_held_out_sentences(directory, code):
    return {line for split in ("valid", "test") for line in read_lines(directory / "raw" / f"{split}.{code}")}


@pytest.fixture
def parent_arguments(write_file, pairs):
    rows = [(english.upper(), other) for english, other in pairs]
    return ["tatoeba", write_file("tur.txt", rows), "--source-lang", "tur", "--first-column", "eng"]


def test_apart_from_drops_only_held_out_sentences(
    prepare_language, parent_arguments, run_prepare, pairs, output_directory
):
    ind, tgl = prepare_language("ind", 2), prepare_language("tgl", 3, "--words")
    assert "--apart-from" in run_prepare(*parent_arguments, "--apart-from", ind, "--apart-from", tgl)
    kept = {
        *read_lines(output_directory / "raw/train.eng"),
        *read_held_out_sentences(output_directory, "eng"),
    }
    excluded = read_held_out_sentences(ind, "eng") | read_held_out_sentences(tgl, "eng")
    assert kept == {english.upper() for english, _ in pairs if english not in excluded}


def test_apart_from_filters_only_train_of_text_source(
    prepare_language, write_file, run_prepare, pairs, output_directory
):
    child, english = prepare_language("ind", 2), [sentence for sentence, _ in pairs]
    write_file("all.de", "".join(f"{other}\n" for _, other in pairs))
    prefix = write_file("all.en", "\n".join(english) + "\n").with_suffix("")
    splits = ["--train", prefix, "--valid", prefix, "--test", prefix, "--keep-overlap"]
    run_prepare("text", *splits, "--source-lang", "en", "--target-lang", "de", "--apart-from", child)
    assert read_lines(output_directory / "raw/train.en") == [
        sentence for sentence in english if sentence not in read_held_out_sentences(child, "eng")
    ]
    assert read_lines(output_directory / "raw/test.en") == english


def test_rerun_compares_held_out_sentences_not_paths(
    prepare_language, parent_arguments, run_prepare, run_expecting_error, tmp_path
):
    child = prepare_language("ind", 2)
    run_prepare(*parent_arguments, "--apart-from", child)
    assert "already prepared" in run_prepare(
        *parent_arguments, "--apart-from", shutil.move(child, tmp_path / "moved")
    )
    assert "was prepared with --apart-from" in run_expecting_error(
        *parent_arguments, "--apart-from", prepare_language("tgl", 3)
    )
    assert "(now unset)" in run_expecting_error(*parent_arguments)


def test_manifest_omits_apart_from_when_unset(parent_arguments, run_prepare, output_directory):
    run_prepare(*parent_arguments)
    assert "apart" not in (output_directory / "manifest.json").read_text()


def test_apart_from_rejects_unprepared_directory(parent_arguments, run_expecting_error, tmp_path):
    assert "has no manifest.json" in run_expecting_error(*parent_arguments, "--apart-from", tmp_path)


RAW_SENTENCES = ["I don’t know.", "İyi, Işık!"], "moses"
TOKENIZED_SENTENCES = ["i don &apos;t know .", "iyi , ışık !"], "none"


@pytest.mark.parametrize(
    ("child", "parent"), [(RAW_SENTENCES, TOKENIZED_SENTENCES), (TOKENIZED_SENTENCES, RAW_SENTENCES)]
)
def test_apart_from_matches_across_tokenizers_and_languages(
    child, parent, write_file, run_prepare, output_directory, tmp_path
):
    def make_text_arguments(name, language_code, sentences, tokenizer):
        write_file(
            f"{name}.{language_code}", "".join(f"{name} {number}\n" for number in range(len(sentences)))
        )
        prefix = write_file(f"{name}.{name}", "\n".join(sentences) + "\n").with_suffix("")
        flags = f"--source-lang {language_code} --target-lang {name} --tokenizer {tokenizer} --keep-overlap"
        return ["text", "--train", prefix, "--valid", prefix, "--test", prefix, "--words", *flags.split()]

    run_prepare(*make_text_arguments("aze", "fr", *child))
    directory = output_directory.rename(tmp_path / "child")
    run_prepare(
        *make_text_arguments("tur", "de", [*parent[0], "another one"], parent[1]), "--apart-from", directory
    )
    assert read_lines(output_directory / "raw/train.tur") == ["another one"]

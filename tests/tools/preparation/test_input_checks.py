import json
import random

import pytest

from fairseq_advreg_tools.fileio import read_lines
from fairseq_advreg_tools.readers.alignment import AlignmentModel
from fairseq_advreg_tools.readers.parallel_text import read_parallel_prefix
from fairseq_advreg_tools.text.bpe import BpeSegmenter, join_subwords

GERMAN = ["ich", "nicht", "und", "Haus", "Wasser", "schnell", "Fenster", "gestern", "Brot", "zwischen"]
ENGLISH = ["you", "not", "and", "house", "water", "quickly", "window", "yesterday", "the", "between"]


def generate_sides(pair_count, seed=1):
    rng, german, english = random.Random(seed), [], []
    for _ in range(pair_count):
        indices, punctuation = rng.choices(range(10), k=rng.randint(4, 25)), rng.choice("...?")
        german.append(" ".join(GERMAN[index] for index in indices) + punctuation)
        english.append(" ".join(ENGLISH[index] for index in indices) + punctuation)
    return german, english


@pytest.fixture
def splits():
    return {"train": generate_sides(150), "valid": generate_sides(12, 2), "test": generate_sides(12, 3)}


@pytest.fixture
def write_splits(write_file, splits):
    """Write `splits`, and return the arguments of `prepare`."""

    def write_splits(codes=("de", "en")):
        arguments = ["text", "--source-lang", codes[0], "--target-lang", codes[1]]
        for name, sides in splits.items():
            for code, lines in zip(codes, sides, strict=True):
                path = write_file(f"{name}.{code}", "\n".join(lines) + "\n")
            arguments += [f"--{name}", path]
        return arguments

    return write_splits


def test_blank_line_and_missing_translation_are_located(splits, write_splits, run_expecting_error):
    german, english = splits["train"]
    german.insert(20, "")
    english.append("")
    english[140] = ""
    assert "line 21 is blank on one side" in run_expecting_error(*write_splits())


def test_wrapped_lines_are_located(splits, write_splits, run_expecting_error, run_prepare):
    german, english = splits["train"]
    german[30] = german[30].replace(" ", "\n", 1)
    assert "breaks near line 3" in run_expecting_error(*write_splits())
    english[120] = english[120].replace(" ", "\n", 1)
    assert "train.de and train.en: misaligned from about line 3" in run_expecting_error(*write_splits())
    assert "Kept 151 train" in run_prepare(*write_splits(), "--skip-input-checks")


def test_shuffled_side_is_rejected(splits, write_splits, run_expecting_error):
    random.Random(1).shuffle(splits["train"][1])
    assert "uncorrelated" in run_expecting_error(*write_splits())


@pytest.mark.parametrize("offset", [1, 3, 60])
def test_shift_is_found_at_any_offset(offset):
    german, english = generate_sides(3000)
    english[2000:2500] = english[2500 - offset : 2500] + english[2000 : 2500 - offset]
    shift = AlignmentModel(zip(german, english, strict=True)).find_shift()
    assert (shift.offset, shift.first_index) == (offset, pytest.approx(2000, abs=10))


def test_noise_and_short_shift_are_accepted():
    german, english = generate_sides(3000)
    english[::4] = generate_sides(750, seed=2)[1]
    english[500:540] = english[501:541]
    model = AlignmentModel(zip(german, english, strict=True))
    assert model.find_shift() is None
    assert not model.has_unrelated_lengths()


@pytest.mark.parametrize(
    ("rows", "expected_drop_count"),
    [
        ([("German news, 2020", "English news, 2020")], 1),
        ([("# Reden", "# Speeches"), ("=====", "====="), ("de", "en")], 3),
        ([("Mein Korpus", "My corpus")], 1),
        ([("test set v2", "test set v2")], 1),
        ([("Sturm trifft die Küste", "Storm hits the coast")], 0),
        ([("Das ist ein Test", "This is a test")], 0),
        ([("Ich lerne Englisch", "I am learning English")], 0),
        ([("Tom", "Tom")], 0),
    ],
)
def test_titles_are_dropped_but_headlines_are_kept(write_file, rows, expected_drop_count):
    rows = [*rows, *zip(*generate_sides(10), strict=True)]
    write_file("test.en", [row[1:] for row in rows])
    corpus = read_parallel_prefix(write_file("test.de", [row[:1] for row in rows]), ("de", "en"))
    assert list(corpus.pairs) == rows[expected_drop_count:]
    assert corpus.drop_counts.total() == expected_drop_count
    assert corpus.line_numbers[0] == expected_drop_count + 1


@pytest.mark.parametrize(
    ("codes", "swapped_splits"),
    [(("de", "en"), "train valid test"), (("de", "qaa"), "train valid test"), (("qaa", "qab"), "test")],
)
def test_swapped_sides_are_rejected(splits, write_splits, run_expecting_error, codes, swapped_splits):
    splits |= {name: splits[name][::-1] for name in swapped_splits.split()}
    assert "swapped" in run_expecting_error(*write_splits(codes))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (".", " .", "already tokenized"),
        (" not ", " don &apos;t ", "already tokenized"),
        ("window", "win@@ dow", "BPE"),
        (" ", " ▁", "SentencePiece"),
    ],
)
def test_processed_text_is_rejected(splits, write_splits, run_expecting_error, old, new, expected):
    splits["train"][1][:] = [line.replace(old, new) for line in splits["train"][1]]
    message = run_expecting_error(*write_splits())
    assert expected in message
    assert "--tokenizer none" in message


def test_overlap_ignores_final_punctuation(splits, write_splits, run_prepare):
    for train_side, test_side in zip(splits["train"], splits["test"], strict=True):
        train_side += [test_side[0][:-1], test_side[1][:-1] + "!", test_side[2][:-1] + "…"]
    assert "dropped 3: source or target is also in test" in run_prepare(*write_splits())


def test_tatoeba_train_has_no_punctuation_variant_of_test(write_file, pairs, run_prepare, output_directory):
    variants = [(english[:-1] + "!", other[:-1] + "!") for english, other in pairs]
    run_prepare("tatoeba", write_file("ind.txt", pairs + variants), "--source-lang", "ind")
    train, test = (
        {line[:-1] for line in read_lines(output_directory / f"raw/{name}.eng")} for name in ("train", "test")
    )
    assert train.isdisjoint(test)


def test_overlong_sentences_stay_only_in_test(splits, write_splits, run_prepare, output_directory):
    long_word = "".join(random.Random(1).choices("aeinrst", k=20_000))
    for sides in splits.values():
        for side in sides:
            side += [long_word, "Haus " * 1100]
    run_prepare(*write_splits(), "--keep-overlap")
    manifest = json.loads((output_directory / "manifest.json").read_text())
    assert manifest["kept"] == {"train": 150, "valid": 12, "test": 14}
    assert manifest["dropped"]["valid"] == {"over 1022 subwords, in valid": 2}


def test_long_word_is_segmented_reversibly():
    word = "ab" * 1600
    subwords = BpeSegmenter(("#version: 0.2", "a b", "a b</w>")).segment(word)
    assert subwords == "ab@@ " * 1599 + "ab"
    assert join_subwords(subwords) == word


def test_table_may_have_numeric_cells(write_file, pairs, run_prepare):
    rows = pairs + [(str(number), f"nomor {number}") for number in range(8)]
    output = run_prepare("tatoeba", write_file("ind.txt", rows), "--source-lang", "ind")
    assert "dropped" not in output


@pytest.mark.parametrize("row", ["{}\t", "\t{}", "{}\t\tCC-BY 2.0", "\t{}\tCC-BY 2.0", "1\t{}\t2\t"])
def test_empty_column_is_named(write_file, pairs, run_expecting_error, row):
    path = write_file("ind.txt", "\n".join(row.format(english) for english, _ in pairs))
    assert "is empty in" in run_expecting_error("tatoeba", path, "--source-lang", "ind")

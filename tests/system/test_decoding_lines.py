"""fairseq-interactive prints one translation per line, and fairseq-generate scores whole references."""

import pytest

from fairseq_advreg.patches.interactive import read_buffers
from fairseq_advreg_tools.cli.main import main
from fairseq_advreg_tools.text.segments import split_into_segments
from tests.helpers.commands import parse_output_column
from tests.helpers.forked_training import CRITERION_FLAGS, run_decoding, train_and_get_state

TEXTS = {
    "train.de": "Der Hund ruht.\nDie Katze rennt.\nDer Hahn singt.\n",
    "train.en": "The dog rests.\nThe cat runs.\nThe hen sings.\n",
    "test.de": "Der Fuchs ruht sehr gern.\nDie Katze ruht.\nDas Zebra rennt.\n",
    "test.en": "The fox rests very quietly.\nThe cat rests.\nThe zebra runs.\n",
}
DECODING_FLAGS = "--cpu --tokenizer prepared --beam 2 --min-len 2 --max-len-b 3 --num-workers 0"


@pytest.fixture(scope="module")
def decode(tmp_path_factory):
    directory = tmp_path_factory.mktemp("decoding")
    for name, text in TEXTS.items():
        (directory / name).write_text(text)
    splits = [f"--train={directory}/train", f"--valid={directory}/train", f"--test={directory}/test"]
    flags = ["--source-lang=de", "--target-lang=en", "--keep-overlap", f"--out={directory}/data"]
    main(["prepare", "text", *splits, *flags])
    flags = f"{CRITERION_FLAGS['adv_ce']} --max-update 1 --max-source-positions 40"
    train_and_get_state(directory / "data", directory / "run", flags)
    checkpoint_path = directory / "run/checkpoint_last.pt"
    return lambda command, *flags: run_decoding(
        command, directory / "data", checkpoint_path, DECODING_FLAGS, *flags
    )


@pytest.mark.parametrize("flags", ["--buffer-size 9 --max-tokens 99 --print-alignment", "--constraints"])
def test_each_input_line_gives_one_translation(decode, tmp_path, flags):
    lines = [
        "Der Hund ruht.",
        "",
        "Die Katze\rrennt.",
        "Der Hund ruht. " * 20,
        " \t\u200b",
        "Hund" * 60,
        "Hahn",
    ]
    (tmp_path / "input").write_bytes("\n".join(lines).encode())
    output = decode("fairseq-interactive", flags, "--input", tmp_path / "input")
    assert [bool(line) for line in parse_output_column(output, "D")] == [1, 0, 1, 1, 0, 1, 1]
    hypotheses = parse_output_column(output, "H")
    assert hypotheses[3] == " ".join([hypotheses[0]] * 20)


def test_lines_before_invalid_utf8_are_translated(tmp_path):
    (tmp_path / "input").write_bytes(b"gut\nb\xf6se\n")
    buffers = read_buffers(str(tmp_path / "input"), 9)
    assert next(buffers) == ["gut"]
    with pytest.raises(ValueError, match=r"line 2 .* is not UTF-8"):
        next(buffers)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a ! " b c', 'a ! "|b c'),
        ("a . b .", "a .|b ."),
        ("a b c@@ d", "a b|c@@ d"),
        ("a@@ b@@ c@@ d", "a@@ b@@ c@@|d"),
    ],
)
def test_split_into_segments(text, expected):
    assert "|".join(map(" ".join, split_into_segments(text.split(), 3))) == expected


def test_generate_scores_references_with_unknown_words(decode):
    output = decode("fairseq-generate", "--scoring sacrebleu")
    assert parse_output_column(output, "T") == TEXTS["test.en"].splitlines()
    assert "ref_len = 14" in output

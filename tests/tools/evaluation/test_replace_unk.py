import pytest
import torch
from fairseq.utils import extract_hard_alignment

from fairseq_advreg_tools.cli.main import main

SOURCE = "tom suka kopi\nsaya di bali\n"
OUTPUT = """2027-01-01 | INFO | fairseq_cli.generate | loading model(s)
S-1\tsaya di <unk>
T-1\ti am in <<unk>>
H-1\t-0.5\ti am in <unk>
D-1\t-0.5\ti am in <unk>
A-1\t0-0 0-1 1-2 2-3
H-1\t-0.9\t<unk>
A-1\t0-0
S-0\t<unk> suka kopi
H-0\t-0.2\t<unk> likes <unk>
A-0\t0-0 1-1 2-2
Generate test with beam=5: BLEU4 = 0.00
"""
EXPECTED_LINES = ["tom likes kopi", "i am in bali"]


@pytest.fixture
def run_replace_unk(tmp_path, capsys):
    def run_replace_unk(output=OUTPUT, source=SOURCE, lexicon=None):
        for name, text in {"output": output, "source": source, "lexicon": lexicon or ""}.items():
            (tmp_path / name).write_bytes(text.encode())
        flags = ["--lexicon", str(tmp_path / "lexicon")] if lexicon else []
        main(["replace-unk", str(tmp_path / "output"), "--source", str(tmp_path / "source"), *flags])
        return capsys.readouterr().out.splitlines()

    return run_replace_unk


def test_best_hypotheses_are_in_dataset_order(run_replace_unk):
    assert run_replace_unk() == EXPECTED_LINES


def test_bom_and_crlf_are_accepted(run_replace_unk):
    assert (
        run_replace_unk(*("\ufeff" + text.replace("\n", "\r\n") + "\r\n" for text in (OUTPUT, SOURCE)))
        == EXPECTED_LINES
    )


@pytest.mark.parametrize(
    ("lexicon", "word"),
    [
        ("kopi coffee\nkopi mocha\nlikes no\n", "coffee"),
        ("\nkopi\tblack coffee\n", "black coffee"),
        ('"kopi"\t"coffee"\t\r\n', "coffee"),
    ],
)
def test_lexicon_translates_listed_words(run_replace_unk, lexicon, word):
    assert run_replace_unk(lexicon=lexicon) == [f"tom likes {word}", "i am in bali"]


def test_empty_sentences_keep_their_lines(run_replace_unk):
    output = "S-0\t\nH-0\t-1\t<unk>\nA-0\t\nS-1\tya\nH-1\t-1\t\nA-1\t\n"
    assert run_replace_unk(output, "\nya\n") == ["<unk>", ""]


@pytest.mark.parametrize("tokens", [[1, 1, 7, 3, 8, 2], [7, 3, 8, 2, 1, 1]])
def test_alignment_indices_skip_padding_and_eos(run_replace_unk, tokens):
    source = torch.tensor(tokens)
    attention = torch.stack([(source == word) + 2.0 * (source == 2) for word in (8, 7, 3)])
    links = extract_hard_alignment(attention, source, torch.tensor([3, 3, 2]), pad=1, eos=2)
    alignment = " ".join(f"{source}-{target}" for source, target in links)
    assert run_replace_unk(f"S-0\ta <unk> c\nH-0\t-1\t<unk> <unk>\nA-0\t{alignment}\n", "a b c\n") == ["c a"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"source": SOURCE + "ya\n"}, "output has 2 sentences and source has 3"),
        ({"source": SOURCE.replace("suka", "minum")}, "is not line 1 of source"),
        ({"output": SOURCE}, "has no translations"),
        ({"output": OUTPUT * 2}, "sentence 1 twice"),
        ({"output": OUTPUT.replace("-0\t", "-2\t")}, "sentence 0: its S- or H- line is missing"),
        ({"output": OUTPUT.replace("A-", "P-")}, "decode with --print-alignment"),
        ({"output": OUTPUT.replace("0-0 1-1 2-2", "0.9,0.1 0.2,0.8")}, "--print-alignment hard"),
        ({"output": OUTPUT.replace("likes", "li@@ kes")}, "segmented into subwords"),
        ({"output": OUTPUT.replace("suka", "su ##ka")}, "the model read subwords"),
        ({"output": OUTPUT.replace("2-2", "2-2 2-3")}, "--remove-bpe"),
        ({"output": OUTPUT.replace("2-2", "3-2")}, "--remove-bpe"),
        ({"lexicon": "kopi coffee\nteh tea 0.9\n"}, "lexicon, line 2"),
        ({"lexicon": "coffee kopi\n"}, "swap the columns"),
    ],
)
def test_invalid_input_prints_one_line(run_replace_unk, capsys, files, cause):
    with pytest.raises(SystemExit, match="1"):
        run_replace_unk(**files)
    captured = capsys.readouterr()
    (line,) = captured.err.splitlines()
    assert cause in line
    assert not captured.out

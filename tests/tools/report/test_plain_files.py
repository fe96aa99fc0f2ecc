import json

import pytest
import sacrebleu

from fairseq_advreg_tools.cli.main import main

REFERENCES = [f"The {number} cats sleep, and Tom reads a book." for number in range(30)]
WORSE = ["", *(sentence.replace("reads", "Writes") for sentence in REFERENCES[1:])]


@pytest.fixture
def run_report(write_file, tmp_path):
    def run_report(systems, *flags):
        paths = [str(write_file(name, text)) for name, text in systems.items()]
        reference_path = write_file("test.en", "\n".join(REFERENCES) + "\n\n")
        main(
            ["report", "--reference", str(reference_path), *paths, "--out", str(tmp_path / "report"), *flags]
        )
        return json.loads((tmp_path / "report/scores.json").read_text())["comparisons"][0]["rows"]

    return run_report


def test_files_get_sacrebleu_scores_and_significance(run_report):
    systems = {"exact.txt": "\ufeff" + "\r\n".join(REFERENCES), "worse.txt": "\n".join(WORSE) + "\n\n"}
    worse, exact = run_report(systems, "--baseline", "worse.txt")
    assert (worse["name"], exact["name"]) == ("worse.txt", "exact.txt")
    assert exact["runs"][0]["scores"] == pytest.approx(
        dict.fromkeys(("bleu", "chrf", "tokenized_bleu", "chrf3"), 100)
    )
    assert worse["runs"][0]["scores"]["bleu"] == pytest.approx(
        sacrebleu.corpus_bleu(WORSE, [REFERENCES]).score
    )
    assert exact["p_values"]["bleu"] < 0.01


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (REFERENCES[1:], "has 29 lines and"),
        (["A title", *REFERENCES], "has 31 lines and"),
        ([sentence.replace("cats", "c@@ ats") for sentence in REFERENCES], "split into subwords"),
    ],
)
def test_invalid_file_names_the_cause(run_report, capsys, lines, message):
    with pytest.raises(SystemExit):
        run_report({"system.txt": "\n".join(lines)})
    assert message in capsys.readouterr().err

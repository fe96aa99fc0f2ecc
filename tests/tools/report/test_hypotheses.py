import pytest

from fairseq_advreg_tools.fileio import read_lines, write_lines

ENGLISH = ["The cat isn't here, Anna.", 'He said "go" to the cat.', "Where's the red door?"]
KHMER = ["រថភ្លើងចេញនៅថ្ងៃត្រង់។", "ខ្ញុំចូលចិត្តអានសៀវភៅ។"]


def make_pairs(targets):
    return [(f"aba kaba {index}", target) for index, target in enumerate(targets)]


@pytest.fixture(autouse=True)
def disable_plots(monkeypatch):
    monkeypatch.setattr("fairseq_advreg_tools.report.plots.write_plots", lambda comparisons, directory: [])


@pytest.mark.parametrize(
    ("targets", "language", "hypotheses"),
    [
        (KHMER, "km", KHMER),
        (ENGLISH, "en", ENGLISH),
        (
            ENGLISH,
            "en",
            ["The cat isn 't here , Anna .", 'He said " go " to the cat .', "Where 's the red door ?"],
        ),
        (
            ENGLISH,
            "en",
            [
                "the cat isn &apos;t here , Anna .",
                "He said &quot; go &quot; to the cat .",
                "Where &apos;s the red door ?",
            ],
        ),
        (["the cat isn &apos;t here ."], "en", ["the cat isn &apos;t here ."]),
    ],
    ids=["khmer", "detokenized", "not-truecased", "escaped", "tokenized-twice"],
)
@pytest.mark.parametrize("tokenizer", ["moses", "reversible"])
def test_reference_scores_100_in_any_form(
    prepare_dataset, make_run, run_report, targets, language, hypotheses, tokenizer
):
    data_directory = prepare_dataset(f"--tokenizer {tokenizer}", pairs=make_pairs(targets), target=language)
    run = make_run("plain", data_directory=data_directory)
    write_lines(run / "test.hyp", hypotheses)
    (record,) = run_report(run)
    assert [float(record[key]) for key in ("bleu", "tokenized_bleu", "chrf3")] == [100] * 3


def test_hypothesis_file_must_match_generate_output(make_run, run_report, run_expecting_error):
    run = make_run("plain")
    lines = read_lines(run / "test.hyp")
    generated = [line.upper() for line in lines]
    generated[1] = "<unk> " + generated[1].partition(" ")[2]

    def write_generate_output():
        write_lines(
            run / "generate-test.txt", (f"H-{index}\t-1\t{line}" for index, line in enumerate(generated))
        )

    write_generate_output()
    assert float(run_report(run)[0]["bleu"]) == 100
    generated[4] = "another translation"
    write_generate_output()
    assert "contradicts generate-test.txt on 1 of 40 lines, first on line 5" in run_expecting_error(run)

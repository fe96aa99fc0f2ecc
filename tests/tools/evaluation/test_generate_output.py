from fairseq_advreg_tools.evaluation.generate_output import (
    GeneratedSentence,
    read_generate_output,
    read_hypotheses,
)

OUTPUT = """2027-01-01 | INFO | fairseq_cli.generate | H-7 is a log line
S-10\tb
T-10\tB
H-10\t-0.5\tbest one
A-10\t0-0 0-1
H-10\t-0.9\tsecond
S-9\ta
H-9\t-1\t
"""


def test_sentences_have_fields_of_best_hypothesis(write_file):
    assert read_generate_output(write_file("output", OUTPUT)) == {
        9: GeneratedSentence(source=["a"], reference=None, hypothesis=[], alignment=None),
        10: GeneratedSentence(["b"], ["B"], ["best", "one"], ["0-0", "0-1"]),
    }


def test_hypotheses_are_in_numeric_order(write_file):
    assert read_hypotheses(write_file("output", OUTPUT)) == ["", "best one"]

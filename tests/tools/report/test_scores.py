import json
import os
import statistics
from contextlib import redirect_stdout

import pytest
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

from fairseq_advreg_tools.evaluation.metrics import Scorer, compute_sentence_chrf3
from fairseq_advreg_tools.fileio import read_lines
from fairseq_advreg_tools.pipeline import Pipeline
from fairseq_advreg_tools.text.languages import ENGLISH

METRIC_KEYS = ("bleu", "chrf", "tokenized_bleu", "chrf3")


def read_detokenized(run, data_directory):
    return list(map(Pipeline(data_directory).decode, read_lines(run / "test.hyp")))


def test_scores_and_p_values_match_sacrebleu(data_directory, make_run, run_report):
    runs = [make_run("plain", drop_rate=0.2), make_run("vat", drop_rate=0.17)]
    systems = [(run.parent.name, read_detokenized(run, data_directory)) for run in runs]
    test = PairedTest(
        systems, {"b": BLEU(), "c": CHRF()}, [read_lines(data_directory / "raw/test.en")], test_type="bs"
    )
    signatures, expected = test()

    plain, vat = run_report(*runs)
    for key, name, label in (("bleu", "BLEU", "BLEU"), ("chrf", "chrF2", "chrF")):
        assert float(vat[key]) == pytest.approx(expected[name][1].score, abs=1e-4)
        assert float(vat[f"{key}_p"]) == pytest.approx(expected[name][1].p_value, abs=1e-4)
        assert vat[f"{label} signature"] == str(signatures[name])
    assert float(vat["bleu_gain"]) == pytest.approx(float(vat["bleu"]) - float(plain["bleu"]), abs=2e-4)
    assert plain["bleu_p"] == plain["bleu_sd"] == ""

    tokens, references = read_lines(runs[1] / "test.hyp"), read_lines(data_directory / "text/test.en")
    tokenized_bleu = BLEU(tokenize="none").corpus_score(tokens, [references]).score
    assert float(vat["tokenized_bleu"]) == pytest.approx(tokenized_bleu, abs=1e-4)
    chrf3 = statistics.mean(map(compute_sentence_chrf3, tokens, references))
    assert float(vat["chrf3"]) == pytest.approx(chrf3, abs=1e-4)


def test_seeds_give_mean_and_sample_deviation(data_directory, make_run, run_report, capsys):
    runs = [make_run("plain", seed, drop_rate=0.2) for seed in (1, 2, 10)]
    scores = [
        BLEU()
        .corpus_score(read_detokenized(run, data_directory), [read_lines(data_directory / "raw/test.en")])
        .score
        for run in runs
    ]
    (row,) = run_report(runs[0].parent, runs[1])
    assert row["seeds"] == "3"
    assert f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}" in capsys.readouterr().out


def test_repeated_seed_does_not_change_p_value(data_directory, make_run):
    first, second = (
        read_detokenized(make_run(row, drop_rate=0.2), data_directory) for row in ("plain", "vat")
    )
    scorer = Scorer(read_lines(data_directory / "raw/test.en"), ENGLISH, ignore_case=False)
    once = scorer.compute_p_values([[first], [second]])[1]
    assert min(once.values()) > 0.02
    assert scorer.compute_p_values([[first] * 2, [second] * 5])[1] == pytest.approx(once, abs=0.002)


@pytest.mark.parametrize(("drop_rate", "score"), [(0, 100), (1, 0)])
def test_tie_is_not_significant(make_run, run_report, drop_rate, score):
    _, row = run_report(make_run("plain", drop_rate=drop_rate), make_run("vat", drop_rate=drop_rate))
    assert [float(row[key]) for key in METRIC_KEYS] == [score] * 4
    assert float(row["bleu_p"]) == float(row["chrf_p"]) == 1


def test_lowercased_corpus_is_scored_case_insensitively(prepare_dataset, make_run, run_report):
    pairs = [("a b", "İyi bir IŞIK var burada."), ("c d", "Irmak ve İzmir çok iyi bugün.")]
    turkish = prepare_dataset("--case lower --words", pairs=pairs, target="tr")
    (row,) = run_report(make_run("plain", data_directory=turkish))
    assert [float(row[key]) for key in METRIC_KEYS] == [100] * 4
    assert all("case:lc" in text for key, text in row.items() if key.endswith("signature"))


def test_cased_corpus_is_scored_case_sensitively(make_run, run_report):
    run = make_run("plain")
    (run / "test.hyp").write_text((run / "test.hyp").read_text().replace("the", "THE"))
    (row,) = run_report(run)
    assert float(row["bleu"]) < 90
    assert "case:mixed" in row["BLEU signature"]


def test_unknown_token_never_matches(prepare_dataset, make_run, run_report):
    words = prepare_dataset("--words --target-vocab 20")
    known = {line.split()[0] for line in read_lines(words / "bin/dict.en.txt")}
    run = make_run("plain", data_directory=words)
    masked = [
        [word if word in known else "<unk>" for word in line.split()] for line in read_lines(run / "test.hyp")
    ]
    (run / "test.hyp").write_text("".join(" ".join(line) + "\n" for line in masked))
    (row,) = run_report(run)
    assert all(float(row[key]) < 70 for key in METRIC_KEYS)


def test_chinese_is_scored_by_character(prepare_dataset, make_run, run_report):
    chinese = prepare_dataset(
        "--words --tokenizer none --case keep", pairs=[("a", "我们 喜欢 这本 书")], target="zh"
    )
    (row,) = run_report(make_run("plain", data_directory=chinese))
    assert "tok:zh" in row["BLEU signature"]
    assert "already tokenised" in row["References signature"]


def test_saved_scores_reproduce_report_without_sentences(data_directory, make_run, run_report, tmp_path):
    first = run_report(make_run("plain", drop_rate=0.3), make_run("vat", drop_rate=0.1))
    scores_path = (tmp_path / "out/scores.json").rename(tmp_path / "saved.json")
    page = (tmp_path / "out/scores.md").read_text(encoding="utf-8")
    (tmp_path / "runs").rename(tmp_path / "gone")
    assert run_report(scores_path) == first
    assert (tmp_path / "out/scores.md").read_text(encoding="utf-8") == page
    assert not any(
        line in scores_path.read_text() + page for line in read_lines(data_directory / "raw/test.en")
    )


def test_closed_pipe_exits_silently_after_writing_files(make_run, run_report, capsys, tmp_path):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with (
        os.fdopen(write_descriptor, "w") as closed_pipe,
        redirect_stdout(closed_pipe),
        pytest.raises(SystemExit) as exit_info,
    ):
        run_report(make_run("plain"))
    assert (exit_info.value.code, capsys.readouterr().err) == (141, "")
    assert (tmp_path / "out/scores.json").is_file()


def test_corrupt_scores_file_is_rejected(make_run, run_report, run_expecting_error, tmp_path):
    run, scores_path = make_run("plain"), tmp_path / "out/scores.json"
    run_report(run)
    assert "needs the run directories" in run_expecting_error(scores_path, "--baseline", "plain")
    assert "is not a scores.json" in run_expecting_error(run / "run.json")
    contents = json.loads(scores_path.read_text())
    contents["comparisons"][0]["rows"][0]["runs"][0]["scores"]["chrf"] = float("nan")
    scores_path.write_text(json.dumps(contents))
    assert '"chrf" is nan' in run_expecting_error(scores_path)
    del contents["comparisons"][0]["rows"][0]["runs"][0]["scores"]["chrf"]
    scores_path.write_text(json.dumps(contents))
    assert run_expecting_error(scores_path).endswith('scores.json has no "chrf"')

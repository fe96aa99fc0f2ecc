import shutil

import pytest

from fairseq_advreg_tools.cli.main import main


def get_column(records, key):
    return [record[key] for record in records]


def test_baseline_is_first_or_named_system(make_run, run_report, tmp_path):
    advt, _, vat = (make_run(row) for row in ("advt", "plain", "vat"))
    assert get_column(run_report(vat, advt), "row") == ["vat", "advt"]
    assert get_column(run_report(tmp_path / "runs"), "row") == ["plain", "advt", "vat"]
    assert get_column(run_report(tmp_path / "runs", "--baseline", "vat"), "baseline") == ["vat"] * 3


def test_systems_are_grouped_by_test_set(prepare_dataset, make_run, run_report, capsys):
    same_test, other_test = (
        prepare_dataset("--words --case lower", name="words"),
        prepare_dataset(seed=2, name="other"),
    )
    records = run_report(
        make_run("plain", drop_rate=0.3),
        make_run("plain", data_directory=other_test, directory="other"),
        make_run("plain", data_directory=same_test, directory="words"),
    )
    assert [(record["corpus"], record["row"], record["seeds"]) for record in records] == [
        ("qaa-en (data)", "plain (data)", "1"),
        ("qaa-en (data)", "plain (words)", "1"),
        ("qaa-en (other)", "plain", "1"),
    ]
    assert ["case:lc" in signature for signature in get_column(records, "BLEU signature")] == [
        True,
        True,
        False,
    ]
    summary = capsys.readouterr().out.partition("BLEU on every test set")[2]
    assert f"{float(records[1]['bleu_gain']):+.2f}" in summary


def test_summary_mean_requires_every_test_set(prepare_dataset, make_run, run_report, capsys):
    other_test = prepare_dataset(seed=2, name="other")
    runs = (
        make_run("plain", drop_rate=0.3),
        make_run("vat"),
        make_run("plain", data_directory=other_test, directory="other"),
    )
    first, _, second = map(float, get_column(run_report(*runs), "bleu"))
    summary = capsys.readouterr().out.partition("BLEU on every test set")[2]
    plain, vat = (line.split() for line in summary.splitlines() if line.startswith(("plain", "vat")))
    assert float(plain[3]) == pytest.approx((first + second) / 2, abs=0.01)
    assert len(vat) == 3  # the name, one score and the gain


def test_duplicate_test_set_is_reported_once(data_directory, make_run, run_report, tmp_path):
    sets = [
        argument
        for split in ("train", "valid", "test")
        for argument in (f"--{split}", data_directory / "raw" / split)
    ]
    flags = ["--source-lang", "qaa", "--target-lang", "en", "--keep-overlap", "--out", tmp_path / "twice"]
    main(["prepare", "text", *map(str, [*sets, sets[-1], *flags])])
    for split in ("test", "test1"):
        run = make_run("plain", data_directory=tmp_path / "twice", split=split)
    assert get_column(run_report(run), "row") == ["plain"]


def test_runs_on_copied_dataset_are_seeds_of_one_system(data_directory, make_run, run_report, tmp_path):
    copy = shutil.copytree(data_directory, tmp_path / "copy")
    assert get_column(run_report(make_run("plain"), make_run("plain", 2, data_directory=copy)), "seeds") == [
        "2"
    ]


def test_valid_is_reported_only_on_request(make_run, run_report):
    make_run("plain", split="valid")
    run = make_run("plain")
    assert get_column(run_report(run), "split") == ["test"]
    assert get_column(run_report(run, "--split", "valid"), "split") == ["valid"]


def test_run_without_hypotheses_is_skipped_with_warning(make_run, run_report, capsys):
    finished, unfinished = make_run("plain"), make_run("plain", 2)
    (unfinished / "test.hyp").rename(unfinished / "generate-test.txt")
    assert get_column(run_report(finished.parent), "seeds") == ["1"]
    assert f"Skipped {unfinished}" in capsys.readouterr().err


def test_generate_output_needs_only_data_flag(data_directory, make_run, run_report, run_expecting_error):
    run = make_run("mine", 3, drop_rate=0.2)
    expected = run_report(run)
    output = [
        f"S-{index}\tsource\nT-{index}\t<<unk>>\nH-{index}\t-0.5\t{line.replace('ll', 'l@@ l')}\n"
        f"H-{index}\t-0.9\tsecond best\n"
        for index, line in enumerate((run / "test.hyp").read_text().splitlines())
    ]
    shutil.rmtree(run)
    run.mkdir()
    (run / "generate-test.txt").write_text("".join(reversed(output)))
    assert "pass --data" in run_expecting_error(run)
    assert run_report(run, "--data", data_directory) == expected
    (run / "generate-test.txt").write_text("".join(output[:32]))
    assert "32 translations for 40 references" in run_expecting_error(run, "--data", data_directory)


def test_bom_and_crlf_do_not_change_scores(make_run, run_report):
    run = make_run("plain", drop_rate=0.2)
    expected = run_report(run)
    for path in run.iterdir():
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert run_report(run) == expected


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("test.hyp", lambda old: old.partition(b"\n")[2], "39 translations for 40 references"),
        ("test.hyp", lambda old: old + b"\n", "41 translations (1 blank) for 40 references"),
        ("test.hyp", lambda old: b"\xe6" + old, "seed1: test.hyp, line 1: not UTF-8"),
        ("test.hyp", lambda old: b"", "test.hyp is empty"),
        ("run.json", lambda old: old[:-1], "run.json: Expecting"),
        ("run.json", lambda old: b"[]", "not a JSON object"),
        ("run.json", lambda old: old.replace(b'"row"', b'"name"'), 'run.json has no "row"'),
        ("run.json", lambda old: old.replace(b'"seed": 1', b'"seed": "x"'), "\"seed\" is 'x'"),
        ("run.json", lambda old: old.replace(b"/data", b"/moved"), "moved has no manifest.json"),
    ],
)
def test_corrupt_run_is_rejected_before_writing(make_run, run_expecting_error, tmp_path, name, edit, message):
    run = make_run("plain")
    (run / name).write_bytes(edit((run / name).read_bytes()))
    assert message in run_expecting_error(run)
    assert not (tmp_path / "out").exists()


def test_invalid_arguments_are_rejected(make_run, run_expecting_error, tmp_path):
    run = make_run("plain")
    assert "neither a directory" in run_expecting_error(tmp_path / "nowhere")
    assert run_expecting_error(run, "--baseline", "Plain").endswith("not one of the systems: plain")
    assert "no run has a test7.hyp" in run_expecting_error(run, "--split", "test7")
    assert "same system name, seed and dataset" in run_expecting_error(
        run, make_run("plain", directory="again")
    )
    assert "need --robustness" in run_expecting_error(run, "--noise-rate", "0.2")
    assert "at most 1" in run_expecting_error(run, "--robustness", "--noise-rate", "10")
    assert 'needs a "checkpoint"' in run_expecting_error(run, "--robustness")
    shutil.copy(run / "test.hyp", run / "test1.hyp")
    assert "has no test1 split" in run_expecting_error(run)


def test_transformer_precedes_lstm_as_baseline(make_run, run_report, tmp_path):
    for row in ("bt-transformer", "lstm", "transformer"):
        make_run(row)
    assert get_column(run_report(tmp_path / "runs"), "row") == ["transformer", "lstm", "bt-transformer"]


def write_generate_output(run, text):
    """Write the output of a perfect model, with subwords, and with <unk> in a third of the references."""
    lines = [
        f"T-{index}\t{line.replace('a', 'a@@ ') if index % 3 else '<<unk>> .'}\nH-{index}\t-0.5\t{line}\n"
        for index, line in enumerate(text.read_text().splitlines())
    ]
    run.mkdir(exist_ok=True)
    (run / "generate-test.txt").write_text("".join(reversed(lines)))


def test_reverse_model_is_scored_against_source_language(data_directory, make_run, run_report, tmp_path):
    write_generate_output(tmp_path / "stock", data_directory / "text/test.qaa")
    configured_run = make_run("described", generate_flags=["--beam", "5", "-s", "en", "--target-lang=qaa"])
    shutil.copy(data_directory / "text/test.qaa", configured_run / "test.hyp")
    records = run_report(tmp_path / "stock", configured_run, "--data", data_directory)
    assert get_column(records, "corpus") == ["en-qaa"] * 2
    assert get_column(records, "tokenized_bleu") == ["100.0"] * 2


def test_hypotheses_of_other_sentences_are_rejected(
    data_directory, prepare_dataset, make_run, run_report, run_expecting_error
):
    run = make_run("plain")
    write_generate_output(run, data_directory / "text/test.en")
    assert get_column(run_report(run), "tokenized_bleu") == ["100.0"]
    write_generate_output(run, prepare_dataset(seed=2) / "text/test.en")
    assert "generate-test.txt are not those of" in run_expecting_error(run)


def test_different_generate_flags_cause_warning(make_run, run_report, capsys):
    runs = [make_run("plain", seed, generate_flags=["--beam", beam]) for seed, beam in enumerate("551")]
    run_report(*runs)
    (warning,) = capsys.readouterr().err.splitlines()
    assert f"{runs[2]} are averaged" in warning

"""`train` and `translate`, from a spreadsheet to a model that has been moved."""

import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import openpyxl
import pytest

from examples.synthetic_corpus import Grammar
from fairseq_advreg_tools.cli.main import main
from fairseq_advreg_tools.translation import Translator
from tests.helpers.commands import parse_log_records, run_command, split_arguments, start_command

FAIRSEQ_FLAGS = (
    "--cpu --max-update 500 --lr 5e-3 --dropout 0 "
    "--label-smoothing 0.1 --weight-decay 0 --max-tokens 600 "
    + " ".join(
        f"--{side}-{flag}"
        for side in ("encoder", "decoder")
        for flag in ("layers 1", "embed-dim 64", "ffn-embed-dim 96")
    )
)


def make_arguments(directory, flags="", fairseq_flags=FAIRSEQ_FLAGS):
    options = "--source-lang qaa-Latn --target-lang en --out"
    return ["train", directory / "my pairs.xlsx", options, directory / "my out", flags, "--", fairseq_flags]


def write_spreadsheet(directory):
    grammar, workbook = Grammar(seed=1), openpyxl.Workbook()
    workbook.active.append(["No", "English", "qaa-Latn"])
    for number in range(600):
        workbook.active.append([number, *grammar.generate_pair()])
    workbook.save(directory / "my pairs.xlsx")


def run_translate(model_directory, data, *flags):
    command = [Path(sys.executable).with_name("fairseq-advreg"), "translate", model_directory, *flags]
    return subprocess.run(command, input=data, capture_output=True, check=False)


def check_resumed_training(directory):
    process = start_command("fairseq-advreg", *make_arguments(directory))
    while process.poll() is None and not (directory / "my out/run/checkpoint_last.pt").exists():
        time.sleep(0.05)
    process.kill()
    process.communicate()
    assert not (directory / "my out/model").exists()

    output = run_command("fairseq-advreg", *make_arguments(directory))
    log = (directory / "my out/run/train.log").read_text()
    assert "Loaded checkpoint" in log
    assert int(parse_log_records(log, "train")[-1]["train_num_updates"]) == 500
    for expected in ("fairseq-train ", "valid BLEU", "Validation BLEU", "Reference ", "chrF"):
        assert expected in output
    assert (directory / "my out/report/valid-bleu.png").exists()
    (comparison,) = json.loads((directory / "my out/report/scores.json").read_text())["comparisons"]
    assert comparison["rows"][0]["runs"][0]["scores"]["bleu"] > 30

    main(split_arguments(*make_arguments(directory)))
    assert (directory / "my out/run/train.log").read_text() == log


def check_translation(model_directory, sources):
    translator = Translator(model_directory)
    first, second = translator.translate_lines(sources)
    assert first != second and first[0].isupper() and first.endswith(".")
    wordless = ["42", "* * *", "https://example.org/a", "a@example.org"]
    assert list(translator.translate_lines(wordless)) == wordless
    assert translator.translate(f"{sources[0]}\u200b\n{sources[0]} 😀") == f"{first}\n{first} 😀"
    lines = [sources[0], "", " \t", f"{sources[1]} {sources[0]}", "zo " * 600, f"{sources[1]}\r", sources[0]]
    result = run_translate(model_directory, "\n".join(lines).encode("utf-16"))
    translations = result.stdout.decode().split("\n")
    assert translations.pop(4)
    assert translations == [first, "", "", f"{second} {first}", second, first, ""]
    assert result.stderr == b""

    command = [Path(sys.executable).with_name("fairseq-advreg"), "translate", model_directory]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as process:
        print(file=process.stdin)
        assert process.stdout.readline() == "\n"
        print(sources[0], file=process.stdin)
        assert process.stdout.readline() == f"{first}\n"  # before the input ends

    assert b"line 2: not UTF-8" in run_translate(model_directory, b"zo\n\xe6ble\n").stderr
    code = "import sys; from fairseq_advreg_tools.translation import Translator; "
    code += "Translator(sys.argv[1]).translate('a'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, model_directory], check=True)


def test_killed_training_resumes_and_gives_a_movable_model(tmp_path, capsys):
    write_spreadsheet(tmp_path)
    check_resumed_training(tmp_path)

    with pytest.raises(SystemExit):
        main(split_arguments(*make_arguments(tmp_path, fairseq_flags=f"{FAIRSEQ_FLAGS} --seed 2")))
    assert "was started with" in capsys.readouterr().err

    sources = (tmp_path / "my out/data/raw/train.qaa_Latn").read_text().splitlines()[:2]
    shutil.move(tmp_path / "my out/model", tmp_path / "moved")
    shutil.rmtree(tmp_path / "my out")
    check_translation(tmp_path / "moved", sources)

    (tmp_path / "moved/bpe.codes").write_text("#version: 0.2\na b\n")
    assert b"bpe.codes is missing or was modified" in run_translate(tmp_path / "moved", b"zo\n").stderr


def test_dry_run_prints_only_the_command(tmp_path, capsys):
    write_spreadsheet(tmp_path)
    main(split_arguments(*make_arguments(tmp_path, "--dry-run", "--max-update 77")))
    command = shlex.split(capsys.readouterr().out)
    assert command[:2] == ["fairseq-train", str(tmp_path / "my out/data/bin")]
    assert command[command.index("--total-num-update") + 1] == command[-1] == "77"
    assert not (tmp_path / "my out").exists()


@pytest.mark.parametrize(
    ("flags", "fairseq_flags", "message"),
    [
        ("", "--save-dir x", "manages --save-dir"),
        ("--max-minutes 3", "--max-update 5", "only one of them"),
        ("--unlabeled missing.txt", "", "missing.txt: no such file"),
        ("--source-column Danish", "", "its columns are 1 'No'"),
    ],
)
def test_invalid_flags_name_the_cause(tmp_path, capsys, flags, fairseq_flags, message):
    write_spreadsheet(tmp_path)
    with pytest.raises(SystemExit):
        main(split_arguments(*make_arguments(tmp_path, flags, fairseq_flags)))
    assert message in capsys.readouterr().err
    assert not (tmp_path / "my out").exists()


def test_foreign_model_directory_is_kept(tmp_path, capsys):
    (tmp_path / "my out/model").mkdir(parents=True)
    (tmp_path / "my out/model/notes.txt").touch()
    with pytest.raises(SystemExit):
        main(split_arguments(*make_arguments(tmp_path)))
    assert "is not from this run" in capsys.readouterr().err

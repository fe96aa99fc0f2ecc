import json
import shutil

from fairseq_advreg_tools.cli.main import main
from fairseq_advreg_tools.fileio import read_lines


def read_raw_pairs(directory, split, *codes):
    return list(zip(*(read_lines(directory / "raw" / f"{split}.{code}") for code in codes), strict=True))


def test_mix_drops_training_pairs_held_out_in_any_dataset(prepare_language, run_prepare, output_directory):
    datasets = {"ind": prepare_language("ind", 1), "tgl": prepare_language("tgl", 2, "--words")}
    run_prepare("mix", *datasets.values())

    def concatenate_split(split):
        return [
            pair
            for code, directory in datasets.items()
            for pair in read_raw_pairs(directory, split, code, "eng")
        ]

    assert read_raw_pairs(output_directory, "test", "mul", "eng") + read_raw_pairs(
        output_directory, "test1", "mul", "eng"
    ) == concatenate_split("test")
    held_out = {english for _, english in concatenate_split("valid") + concatenate_split("test")}
    unseen = [pair for pair in concatenate_split("train") if pair[1] not in held_out]
    assert read_raw_pairs(output_directory, "train", "mul", "eng") == unseen != concatenate_split("train")
    test_references = {english for _, english in concatenate_split("test")}
    assert read_raw_pairs(output_directory, "valid", "mul", "eng") == [
        pair for pair in concatenate_split("valid") if pair[1] not in test_references
    ]
    manifest = json.loads((output_directory / "manifest.json").read_text())
    assert manifest["sets"] == {"test": "my ind/test", "test1": "my tgl/test"}
    assert "already prepared" in run_prepare("mix", *datasets.values())


def test_mix_of_one_dataset_keeps_its_language(prepare_language, run_prepare, output_directory):
    directory = prepare_language("ind", 1)
    assert "Word-level tokens" in run_prepare("mix", directory, "--words")
    for split in ("train", "valid", "test"):
        assert read_raw_pairs(output_directory, split, "ind", "eng") == read_raw_pairs(
            directory, split, "ind", "eng"
        )


def test_mix_deduplicates_test_sets_of_same_named_directories(
    prepare_language, run_prepare, output_directory, tmp_path
):
    first = prepare_language("id", 1)
    copy = shutil.copytree(first, tmp_path / "copy" / first.name)
    run_prepare("mix", first, copy, prepare_language("ind", 2))
    manifest = json.loads((output_directory / "manifest.json").read_text())
    assert manifest["sets"] == {"test": "my id#1/test", "test1": "my ind/test"}
    assert list(manifest["inputs"]["valid"]["sha256"]) == ["my id#1/valid", "my ind/valid"]
    assert manifest["settings"]["source_lang"] == "id"


def test_mix_rejects_different_target_language_variants(prepare_language, run_expecting_error):
    directories = (
        prepare_language("ind", 1, "--target-lang", "en_US"),
        prepare_language("tgl", 1, "--target-lang", "en_GB"),
    )
    assert "has --target-lang en_US, but" in run_expecting_error("mix", *directories)


def test_report_groups_mixed_test_set_with_original(
    prepare_language, run_prepare, output_directory, tmp_path, capsys
):
    ind, tgl = prepare_language("ind", 1), prepare_language("tgl", 2)
    run_prepare("mix", ind, tgl)
    for row, data, split in (("plain", tgl, "test"), ("mixed", output_directory, "test1")):
        run = tmp_path / "runs" / row
        run.mkdir(parents=True)
        (run / "run.json").write_text(json.dumps({"row": row, "seed": 1, "data": str(data)}))
        shutil.copy(tgl / "text" / "test.eng", run / f"{split}.hyp")
    main(["report", str(tmp_path / "runs")])
    stdout = capsys.readouterr().out
    assert stdout.count("sentences, against") == 1 and "tgl-eng test: 6 sentences, against plain" in stdout
    assert "mixed" in stdout


def test_mix_rejects_incompatible_datasets(prepare_language, run_expecting_error, output_directory, tmp_path):
    ind = prepare_language("ind", 1)
    assert "has --case true, but" in run_expecting_error(
        "mix", ind, prepare_language("tgl", 1, "--case", "lower")
    )
    reverse = prepare_language("kor", 1, "--source-lang", "eng", "--target-lang", "kor")
    assert "has --target-lang eng, but" in run_expecting_error("mix", ind, reverse)
    assert "given twice" in run_expecting_error("mix", ind, ind / "raw" / "..")
    assert "has no manifest.json" in run_expecting_error("mix", ind, tmp_path)
    (ind / "raw" / "train.eng").write_text("One line.\n")
    assert "train.eng is missing or was modified" in run_expecting_error("mix", ind)
    assert not output_directory.exists()

"""Three tables at --size tiny, from the corpus to the report. tests/recipes covers planning."""

import json
import shutil

from examples.synthetic_corpus import Grammar
from fairseq_advreg_tools.fileio import read_lines
from tests.recipes.driver import run_recipe
from tests.tools.iwslt_releases import make_release_files, write_files


def generate_short_pairs(pair_count, seed):
    grammar, pairs = Grammar(seed), {}
    while len(pairs) < pair_count:
        english, invented = grammar.generate_pair()
        if len(english.split()) < 9:
            pairs[english] = invented
    return list(pairs.items())


def read_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*") if path.suffix in (".pt", ".hyp")}


def test_iwslt_table_accepts_tokenized_corpus(tmp_path):
    for split, pair_count in {"train": 120, "valid": 9, "test": 11}.items():
        sides = zip(*generate_short_pairs(pair_count, seed=pair_count), strict=True)
        for language, sentences in zip(("en", "de"), sides, strict=True):
            (tmp_path / f"{split}.{language}").write_text("\n".join(sentences) + "\n")
    table = ["iwslt/table3", "--size tiny --corpus", tmp_path, "--out", tmp_path / "out", "--row"]
    assert "en-de test: 11 sentences" in run_recipe(*table, "en-de/lstm")
    assert len(read_lines(tmp_path / "out/data/en-de/raw/train.en")) == 100
    assert "lacks train.fr" in run_recipe(*table, "fr-en/lstm", succeeds=False)


def test_transfer_trains_parent_first_and_rerun_skips_finished_work(tmp_path):
    corpus, root = tmp_path / "my corpus", tmp_path / "first out"
    corpus.mkdir()
    # aze is too small for the split of 256, 20 and 20.
    aze_pairs = generate_short_pairs(285, seed=2)
    for language, pairs in {"tur": generate_short_pairs(40, seed=1) + aze_pairs, "aze": aze_pairs}.items():
        (corpus / f"{language}.txt").write_text("".join("\t".join(pair) + "\n" for pair in pairs))
    table = ["tatoeba/transfer", "--size tiny --row aze/transfer-both --seeds 2 --corpus", corpus, "--out"]
    output = run_recipe(*table, root)
    assert "aze has too few short pairs" in output and "tur has" not in output and "error" not in output
    assert "aze-eng test: 10 sentences" in output
    child_references = read_lines(root / "data/aze/raw/test.eng")
    assert set(child_references).isdisjoint(read_lines(root / "data/tur-for-aze/raw/train.eng"))

    root = root.rename(tmp_path / "moved out")
    parent, child = root / "tur/lac-for-aze/seed2", root / "aze/transfer-both/seed2"
    log = (child / "train.log").read_text()
    for network in ("generator", "critic"):
        assert f"{network} {tmp_path}/first out/tur/lac-for-aze/seed2/" in log
    run_config = json.loads((child / "run.json").read_text())
    assert (run_config["row"], run_config["seed"]) == ("transfer-both", 2)
    assert (child / run_config["data"]).samefile(root / "data/aze")

    initial_times = read_modification_times(root)
    assert "--valid-size 10" in run_recipe(*table, root, "--dry-run")
    for seeds in ("--seeds 2", "--seeds 3"):
        output = run_recipe(*table, root, seeds, "-- --gp-weight 5", succeeds=False)
        assert "seed2 was trained with other settings (now --gp-weight 5)" in output
    lac_flags, parent_checkpoint = "--seed 2 --criterion wgan_gp_critic", parent / "checkpoint_best.pt"
    transfer_flags = [
        "--lac-transfer-generator",
        parent_checkpoint,
        "--lac-transfer-critic",
        parent_checkpoint,
    ]
    child_arguments = ["--size tiny --splits test", root / "data/aze", child, lac_flags, *transfer_flags]
    parent_arguments = ["--size tiny --splits none", root / "data/tur-for-aze", parent, lac_flags]
    assert "test BLEU" in run_recipe("tatoeba/rnnsearch", *child_arguments)
    assert run_recipe("tatoeba/rnnsearch", *parent_arguments) == ""

    # Without train.done, as after a kill, fairseq-train resumes and finds no update left to do.
    (parent / "train.done").unlink()
    (parent / "train.log").write_text("the first attempt\n")
    run_recipe("tatoeba/rnnsearch", *parent_arguments)
    log = (parent / "train.log").read_text()
    assert log.startswith("the first attempt\n") and "Loaded checkpoint" in log
    assert read_modification_times(root) == initial_times

    run_recipe("tatoeba/rnnsearch", "--generate-flags '--max-len-b 2'", *child_arguments)
    assert [0 < len(line.split()) <= 2 for line in read_lines(child / "test.hyp")] == [True] * 10
    times = read_modification_times(root)
    assert [path.name for path in times if times[path] != initial_times[path]] == ["test.hyp"]

    parent_checkpoint.write_bytes(b"another parent")
    assert "--lac-transfer-generator checkpoint" in run_recipe(*table, root, succeeds=False)


def test_back_translation_merges_parallel_and_filtered_synthetic_pairs(tmp_path):
    release, root = tmp_path / "my release", tmp_path / "my out"
    pairs = [(invented, english) for english, invented in generate_short_pairs(80, seed=1)]
    write_files(make_release_files(pairs[:70], held_out=pairs[70:]), release)
    sentences = [f"Here is sentence {index} & more." for index in range(33)]
    text = "\r\n".join([*sentences[:5], "", pairs[-1][1], "word " * 51, *sentences[5:]])
    (tmp_path / "my news.en").write_text(text, encoding="utf-8-sig")
    row = "de-en/bt-transformer-vat-advt-enc-dec"
    table = ["iwslt/back_translation", f"--size tiny --row {row} --corpus", release, "--out", root]
    output = run_recipe(*table, "--monolingual", tmp_path / "my news")

    parallel, merged, synthetic = root / "data/de-en", root / "data/de-en-bt", root / "back-translation/de-en"
    assert read_lines(synthetic / "synthetic.en") == sentences
    assert len(read_lines(synthetic / "synthetic.de")) == len(sentences)
    assert read_lines(merged / "raw/train.en") == read_lines(parallel / "raw/train.en") + sentences
    for name in ("bpe.codes", "bin/dict.en.txt", "text/test1.en"):
        assert (merged / name).read_bytes() == (parallel / name).read_bytes()
    assert len(read_lines(root / row / "seed1/test1.hyp")) == len(read_lines(parallel / "text/test1.en"))
    log = (root / row / "seed1/train.log").read_text()
    assert all(key in log for key in ("train_vat_loss", "train_adv_loss", "valid_bleu"))
    assert "chrF3" in output

    shutil.copy(synthetic / "synthetic.de", tmp_path / "other.en")
    assert "another model, text" in run_recipe(*table, "--monolingual", tmp_path / "other", succeeds=False)

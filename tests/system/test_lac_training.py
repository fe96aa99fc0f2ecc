"""RNNsearch and LAC through the real fairseq commands."""

import shutil

import pytest
import sacrebleu
import torch

from fairseq_advreg.checkpoint import KEY
from tests.helpers import forked_training
from tests.helpers.commands import (
    PLUGIN_FLAGS,
    load_checkpoint,
    parse_log_records,
    parse_output_column,
    run_command,
    run_training,
)

RNNSEARCH_FLAGS = (
    "--arch rnnsearch --encoder-embed-dim 32 --decoder-embed-dim 32 "
    "--encoder-hidden-size 48 --decoder-hidden-size 96"
)
LAC_FLAGS = f"{RNNSEARCH_FLAGS} --task lac --criterion wgan_gp_critic --critic-blocks 1"


@pytest.fixture(scope="module")
def word_data_directory(prepare_corpus):
    return prepare_corpus("--words")


def load_generator_and_critic(directory):
    """Return the weights and optimizer moments of the generator and the critic."""
    saved = load_checkpoint(directory)
    critic = saved["extra_state"][KEY]["critic"]
    return [saved["model"], saved["last_optimizer_state"]["state"], critic["weights"], critic["optimizer"]]


def test_lac_model_learns_and_decodes_in_every_mode(word_data_directory, tmp_path):
    output = run_training(
        word_data_directory,
        tmp_path,
        f"{LAC_FLAGS} --lr 1e-2 --max-epoch 8 --validate-interval 4 --save-interval 4 "
        "--best-checkpoint-metric chrf3 --maximize-best-checkpoint-metric",
    )
    assert {"train_loss", "train_wasserstein", "train_penalty"} <= set(parse_log_records(output, "train")[-1])
    validations = parse_log_records(output, "valid")
    assert all({"valid_wasserstein", "valid_bleu"} <= set(validation) for validation in validations)
    assert load_checkpoint(tmp_path, "best")["extra_state"]["best"] == max(
        float(validation["valid_chrf3"]) for validation in validations
    )

    best_path = tmp_path / "checkpoint_best.pt"
    generate = "fairseq-generate", word_data_directory
    output = run_command(
        "fairseq-generate",
        word_data_directory / "bin",
        *PLUGIN_FLAGS,
        "--path",
        best_path,
        "--print-alignment",
    )
    translations, references = (
        parse_output_column(output, "H"),
        (word_data_directory / "text/test.eng").read_text().splitlines(),
    )
    assert sacrebleu.corpus_bleu(translations, [references], tokenize="none", force=True).score > 30
    assert [len(line.split()) for line in parse_output_column(output, "A")] == [
        len(line.split()) for line in translations
    ]

    # The flag --left-pad-source turns left padding off.
    ensemble = forked_training.run_decoding(
        *generate, best_path, f"--path '{best_path}:{best_path}' --batch-size 7 --left-pad-source"
    )
    assert parse_output_column(ensemble, "H") == translations

    scored = forked_training.run_decoding(*generate, best_path, "--score-reference")
    scores = zip(
        translations,
        references,
        parse_output_column(output, "H", 1),
        parse_output_column(scored, "H", 1),
        strict=True,
    )
    exact_match_scores = [
        (float(beam_score), float(reference_score))
        for text, reference, beam_score, reference_score in scores
        if text == reference
    ]
    assert exact_match_scores and all(
        beam_score == pytest.approx(reference_score, abs=1e-4)
        for beam_score, reference_score in exact_match_scores
    )

    source = word_data_directory / "text/test.qaa"
    interactive_output = forked_training.run_decoding(
        "fairseq-interactive",
        word_data_directory,
        best_path,
        "--buffer-size 50 --batch-size 50 --input",
        source,
    )
    assert parse_output_column(interactive_output, "H") == translations


def test_transferred_run_resumes_bitwise(word_data_directory, prepare_corpus, tmp_path):
    parent_data = prepare_corpus("--words", "--source-vocab", "60", "--target-vocab", "40")
    forked_training.train_and_read_log(
        parent_data, tmp_path / "parent", f"{LAC_FLAGS} --max-update 2 --disable-validation"
    )
    shutil.rmtree(parent_data)

    parent = tmp_path / "parent/checkpoint_last.pt"
    flags = (
        f"{LAC_FLAGS} --critic-steps 2 --dropout 0.2 --lac-perturbation vat "
        "--update-freq 2 --disable-validation "
        f"--lac-transfer-critic '{parent}' --lac-transfer-generator '{parent}'"
    )
    assert (
        forked_training.train_and_read_log(
            word_data_directory, tmp_path / "uninterrupted", f"{flags} --max-update 6"
        ).count("copied the rows of 40 of")
        == 2
    )
    for update_count in (3, 6):
        output = forked_training.train_and_read_log(
            word_data_directory, tmp_path / "resumed", f"{flags} --max-update {update_count}"
        )
    assert "kept the rows" not in output
    torch.testing.assert_close(
        load_generator_and_critic(tmp_path / "resumed"),
        load_generator_and_critic(tmp_path / "uninterrupted"),
        rtol=0,
        atol=0,
    )


def test_resumed_two_rank_run_matches_one_process_with_update_freq(word_data_directory, tmp_path):
    # Three batches, so that one rank gets a dummy batch in the second update.
    flags = f"{LAC_FLAGS} --max-epoch 1 --adam-eps 1e-3 --critic-lr 1e-6 --max-tokens 100000 --batch-size 296"
    for stop in ("--max-update 1 --disable-validation", ""):
        forked_training.train_two_ranks(
            word_data_directory, tmp_path / "two", f"{flags} --ddp-backend legacy_ddp {stop}"
        )
    distributed_log = (tmp_path / "two/rank0.log").read_text()
    assert "restored the critic" in distributed_log
    single_log = forked_training.train_and_read_log(
        word_data_directory, tmp_path / "one", f"{flags} --update-freq 2"
    )
    # Adam's moments show an error in a gradient, which its normalised steps would hide.
    moments = [load_generator_and_critic(tmp_path / name)[1::2] for name in ("two", "one")]
    torch.testing.assert_close(*moments, rtol=0.02, atol=1e-4)
    for key in ("valid_wasserstein", "valid_chrf3", "valid_bleu"):
        assert float(parse_log_records(distributed_log, "valid")[0][key]) == pytest.approx(
            float(parse_log_records(single_log, "valid")[0][key]), abs=0.01
        )


def test_baseline_continues_with_critic_in_fp16_and_stops_early_on_bleu(word_data_directory, tmp_path):
    fp16_flags = "--fp16 --memory-efficient-fp16 --fp16-init-scale 1 --lr 1e-9 --validate-interval-updates 1"
    forked_training.train_and_read_log(
        word_data_directory,
        tmp_path,
        f"{RNNSEARCH_FLAGS} --criterion label_smoothed_cross_entropy {fp16_flags} "
        "--max-update 1 --disable-validation",
    )
    output = forked_training.train_and_read_log(
        word_data_directory,
        tmp_path,
        f"{LAC_FLAGS} {fp16_flags} --max-update 9 --patience 2 "
        "--best-checkpoint-metric bleu --maximize-best-checkpoint-metric",
    )
    assert "early stop" in output
    assert load_checkpoint(tmp_path)["optimizer_history"][-1]["num_updates"] == 4
    assert {value.dtype for value in load_generator_and_critic(tmp_path)[2].values()} == {torch.float32}

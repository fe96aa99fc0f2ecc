"""Semi-supervised VAT: the objective, the file, and resuming."""

import shutil
from types import SimpleNamespace

import pytest
import torch

from benchmarks.textbook.perturbations import TextbookPerturbations
from examples.synthetic_corpus import Grammar
from tests.helpers import factories
from tests.helpers.commands import load_checkpoint, parse_log_records
from tests.helpers.forked_training import (
    CRITERION_FLAGS,
    assert_identical,
    train_and_get_state,
    train_two_ranks,
)

VAT_FLAGS = f"{CRITERION_FLAGS['vat_kl']} --disable-validation --vat-refresh-updates 2 --max-tokens 100"


@pytest.mark.parametrize("gradient_mode", ["perturbed", "both"])
@pytest.mark.parametrize("architecture", ["transformer", "lstm"])
def test_unlabeled_batch_adds_only_kl_term(recorded_perturbation, architecture, gradient_mode):
    settings = {"adv_epsilon": 0.3, "adv_weight": 0.7, "vat_with_advt": True, "vat_gradient": gradient_mode}
    (task, model), unlabeled, gradients = (
        factories.build_model(architecture),
        factories.create_batch((4, 5)),
        [],
    )
    criterion = factories.create_criterion("vat_kl", task, **settings)
    for source in (None, SimpleNamespace(get_sample=lambda *_: unlabeled)):
        criterion.unlabeled = source
        _, sample_size, log = factories.run_train_step(task, model, criterion, factories.create_batch())
        gradients.append(factories.pop_gradient(model))

    expected = TextbookPerturbations(model, unlabeled, factories.create_config(**settings)).compute_vat_term(
        recorded_perturbation.noise
    )
    (0.7 * expected).backward()
    assert factories.compute_relative_error(gradients[1] - gradients[0], factories.pop_gradient(model)) < 1e-5
    assert log["unlabeled_loss"].item() == pytest.approx(expected.item(), rel=1e-5)
    assert sample_size == factories.create_batch()["ntokens"]


@pytest.fixture
def unlabeled_path(tmp_path):
    grammar, path = Grammar(seed=1), tmp_path / "unlabeled.txt"
    sentences = [grammar.generate_pair()[1] for _ in range(1100)]
    path.write_text("".join(f"{sentence}\n" for sentence in sentences[1000:]))
    return path


def test_resumed_run_matches_uninterrupted_run(data_directory, tmp_path, unlabeled_path):
    flags = f"{VAT_FLAGS} --vat-unlabeled {unlabeled_path} --dropout 0.2 --update-freq 2 --max-update"
    expected = train_and_get_state(data_directory, tmp_path / "uninterrupted", f"{flags} 6")
    log = (tmp_path / "uninterrupted/run.log").read_text()
    assert log.count("unlabeled sentences in") == 2
    assert float(parse_log_records(log, "train")[0]["train_unlabeled_loss"]) > 0
    train_and_get_state(data_directory, tmp_path / "resumed", f"{flags} 3")
    assert_identical(train_and_get_state(data_directory, tmp_path / "resumed", f"{flags} 6"), expected)


@pytest.mark.parametrize(
    "flags", ["", "--adv-stock-layers --find-unused-parameters"], ids=["packed", "general"]
)
def test_two_ranks_stay_synchronized(data_directory, tmp_path, unlabeled_path, flags):
    assert (
        train_two_ranks(
            data_directory, tmp_path, f"{VAT_FLAGS} --vat-unlabeled {unlabeled_path} --max-update 4 {flags}"
        )["updates"]
        == 4
    )


def test_unlabeled_checksum_ignores_encoding_and_dropped_lines(data_directory, tmp_path, unlabeled_path):
    lines = unlabeled_path.read_text().splitlines()
    held_out = [
        line
        for split in ("valid", "test")
        for line in (data_directory / f"raw/{split}.qaa").read_text().splitlines()[:2]
    ]
    variant_path = tmp_path / "variant.txt"
    variant_path.write_text("\r\n".join([*lines, "", *held_out, lines[0], "a " * 200]), encoding="utf-8-sig")
    checksums, logs = [], []
    for path in (unlabeled_path, variant_path):
        train_and_get_state(
            data_directory, tmp_path / path.stem, f"{VAT_FLAGS} --vat-unlabeled {path} --max-update 1"
        )
        checksums.append(
            load_checkpoint(tmp_path / path.stem)["extra_state"]["fairseq_advreg"]["unlabeled"]["checksum"]
        )
        logs.append((tmp_path / path.stem / "run.log").read_text())
    assert checksums[0] == checksums[1]
    assert "in a valid or test set" in logs[1]
    assert "dropped 1 longer than 100 tokens" in logs[1]


@pytest.mark.parametrize(
    ("contents", "expected"),
    [(None, "no such file"), ("\n \n", "is empty"), ("你好 世界\n", "are not in the source dictionary")],
    ids=["missing", "empty", "other-language"],
)
def test_invalid_file_stops_run_before_training(data_directory, tmp_path, contents, expected):
    if contents is not None:
        (tmp_path / "unlabeled.txt").write_text(contents)
    assert expected in train_and_get_state(
        data_directory,
        tmp_path,
        f"{VAT_FLAGS} --vat-unlabeled {tmp_path / 'unlabeled.txt'} --max-update 1",
        succeeds=False,
    )
    assert not list(tmp_path.glob("*.pt"))


def test_stock_data_directory_accepts_preprocessed_text(data_directory, tmp_path):
    shutil.copytree(data_directory / "bin", tmp_path / "stock/bin")
    tokens = [line.split()[0] for line in (data_directory / "bin/dict.qaa.txt").read_text().splitlines()[:5]]
    (tmp_path / "unlabeled.txt").write_text(" ".join(tokens))
    state = train_and_get_state(
        tmp_path / "stock",
        tmp_path,
        f"{VAT_FLAGS} --vat-unlabeled {tmp_path / 'unlabeled.txt'} --max-update 3",
    )
    assert state["updates"] == 3
    assert torch.equal(
        load_checkpoint(tmp_path)["extra_state"]["fairseq_advreg"]["unlabeled"]["indices"],
        torch.zeros(1).int(),
    )

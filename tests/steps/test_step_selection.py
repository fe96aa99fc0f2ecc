"""Which step runs, what the log says, and the fallback to the general step."""

import logging

import pytest
import torch

from fairseq_advreg.ops.cuda_graphs import CaptureError
from fairseq_advreg.steps import packed_transformer
from tests.helpers import factories
from tests.helpers.oracle import check_step


@pytest.fixture
def get_messages(caplog):
    caplog.set_level(logging.INFO)
    return lambda: [record.getMessage() for record in caplog.records if ".steps." in record.name]


@pytest.mark.parametrize(
    ("architecture", "flags", "expected"),
    [
        ("transformer", "", "using the packed step"),
        (
            "transformer",
            "--encoder-layerdrop 0.1",
            "general step: the packed step does not support layerdrop",
        ),
        ("transformer", "--checkpoint-activations", "--checkpoint-activations"),
        ("transformer", "--cross-self-attention", "--cross-self-attention"),
        ("transformer", "--no-cross-attention", "--no-cross-attention"),
        ("lstm", "", "general step: LSTMModel"),
        ("rnnsearch", "", "general step: RNNsearch"),
    ],
)
def test_one_log_line_names_step(get_messages, architecture, flags, expected):
    task, model = factories.build_model(architecture, flags)
    criterion = factories.create_criterion("adv_ce", task)
    for _ in range(2):
        factories.run_train_step(task, model, criterion, factories.create_batch())
    (message,) = get_messages()
    assert expected in message


def test_gradient_mismatch_selects_general_step(recorded_perturbation, get_messages):
    task, model = factories.build_model()
    layer = model.decoder.layers[0]
    layer.residual_connection = lambda x, residual: x + 2 * residual
    assert not factories.is_accelerated(check_step(recorded_perturbation, task, model, "both"))
    (message,) = get_messages()
    assert "using the general step" in message
    assert "relative error" in message


def test_compilation_error_selects_general_step(recorded_perturbation, get_messages, monkeypatch):
    def raise_error(*_):
        raise RuntimeError("no C compiler")

    monkeypatch.setattr(packed_transformer, "_activate", raise_error)
    assert not factories.is_accelerated(check_step(recorded_perturbation, *factories.build_model(), "both"))
    assert "no C compiler" in get_messages()[0]


def test_capture_error_keeps_earlier_micro_batches(get_messages):
    def raise_error(*_):
        raise CaptureError("out of memory")

    def accumulate_gradient(fails):
        task, model = factories.build_model()
        criterion = factories.create_criterion("vat_kl", task)
        factories.run_train_step(task, model, criterion, factories.create_batch((0, 1)))
        if fails:
            criterion.step.accelerated._function = raise_error
        factories.run_train_step(task, model, criterion, factories.create_batch((2, 3)))
        return factories.pop_gradient(model)

    assert (
        factories.compute_relative_error(accumulate_gradient(fails=True), accumulate_gradient(fails=False))
        < 1e-6
    )
    assert any("capturing it raised out of memory" in message for message in get_messages())


def test_verification_consumes_no_random_numbers():
    """Otherwise a resumed run would differ from an uninterrupted one."""
    task, model = factories.build_model(flags="--dropout 0.3")
    criterion, gradients = factories.create_criterion("vat_kl", task), []
    for _ in range(2):
        torch.manual_seed(1)
        factories.run_train_step(task, model, criterion, factories.create_batch())
        gradients.append(factories.pop_gradient(model))
    assert torch.equal(*gradients)


@pytest.mark.parametrize(
    "change", [lambda model: model.float(), lambda model: model.encoder.requires_grad_(False)]
)
def test_step_is_rebuilt_when_parameters_change(change):
    def compute_gradient(runs_before_change):
        task, model = factories.build_model()
        criterion = factories.create_criterion("adv_ce", task)
        if runs_before_change:
            factories.run_train_step(task, model, criterion, factories.create_batch())
            model.zero_grad()
        change(model)
        factories.run_train_step(task, model, criterion, factories.create_batch())
        return factories.pop_gradient(model)

    assert torch.equal(compute_gradient(True), compute_gradient(False))

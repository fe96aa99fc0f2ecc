"""Objectives and weight gradients equal those of the reference implementation."""

import pytest
from fairseq.models.transformer import TransformerDecoder
from fairseq.tasks.translation import TranslationTask

from tests.helpers import factories
from tests.helpers.oracle import METHODS, check_step


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("position", ["enc", "dec", "enc-dec"])
@pytest.mark.parametrize("architecture", factories.ARCHITECTURES)
def test_step_matches_textbook_for_architecture_and_position(
    recorded_perturbation, architecture, position, method
):
    task, model = factories.build_model(architecture)
    _, stock_model = factories.build_model(architecture)
    check_step(recorded_perturbation, task, model, method, reference_model=stock_model, adv_position=position)


@pytest.mark.parametrize(
    "settings",
    [
        {"adv_norm": "sentence", "adv_epsilon": 1.0},
        {"vat_iterations": 0},
        {"vat_iterations": 3, "vat_xi": 0.01},
        {"adv_kl_weight": 1.5},
        {"label_smoothing": 0.0},
        {"ignore_prefix_size": 1},
        {"adv_stock_layers": True},
    ],
    ids=str,
)
def test_step_matches_textbook_for_setting(recorded_perturbation, settings):
    check_step(recorded_perturbation, *factories.build_model(), "both", **settings)


@pytest.mark.parametrize("method", METHODS)
def test_step_draws_new_dropout_masks_in_every_pass(recorded_perturbation, method):
    check_step(
        recorded_perturbation,
        *factories.build_model(flags="--dropout 0.3 --attention-dropout 0.1"),
        method,
        adv_stock_layers=True,
    )


def test_fconv_probe_matches_textbook_with_dropout(recorded_perturbation):
    check_step(recorded_perturbation, *factories.build_model("fconv", "--dropout 0.3"), "vat")


def test_step_matches_textbook_when_targets_are_left_padded(recorded_perturbation):
    task, model = factories.build_model()
    check_step(
        recorded_perturbation,
        task,
        model,
        "both",
        factories.create_batch(left_pad_target=True),
        factories.build_model()[1],
    )


@pytest.mark.parametrize("position", ["enc", "dec", "enc-dec"])
def test_step_matches_textbook_with_activation_checkpointing(recorded_perturbation, position):
    task, model = factories.build_model(flags="--checkpoint-activations --dropout 0.3")
    _, stock_model = factories.build_model(flags="--dropout 0.3")
    check_step(recorded_perturbation, task, model, "both", reference_model=stock_model, adv_position=position)


def test_step_matches_textbook_when_decoder_class_is_unknown(recorded_perturbation):
    task, model = factories.build_model()
    model.decoder.__class__ = type("CustomDecoder", (TransformerDecoder,), {})
    check_step(recorded_perturbation, task, model, "both")


@pytest.mark.parametrize("method", METHODS)
def test_step_matches_textbook_when_task_runs_backward_pass(recorded_perturbation, method):
    class WeightingTask(TranslationTask):
        def train_step(self, sample, model, criterion, optimizer, update_num, ignore_grad=False):
            loss, sample_size, log = criterion(model, sample)
            assert all(parameter.grad is None for parameter in model.parameters())
            optimizer.backward(3 * loss)
            return loss, sample_size, log

    check_step(recorded_perturbation, *factories.build_model(task_class=WeightingTask), method, factor=3)

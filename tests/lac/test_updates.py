"""The gradients and the update order of the generator and the critic."""

import copy
from argparse import Namespace

import pytest
import torch
from fairseq.optim.sgd import SGD

from benchmarks.textbook.lac import TextbookLac
from benchmarks.textbook.perturbations import TextbookPerturbations
from fairseq_advreg.criterions.critic_trainer import MIX_WEIGHT_COUNT
from fairseq_advreg.criterions.wgan_gp_critic import WganGpConfig, WganGpCriticCriterion
from tests.helpers import factories


def run_update(task, model, criterion, batches=((0, 1, 2),), optimizer=None):
    """Run one update as the trainer does. `None` in `batches` is a dummy batch."""
    optimizer = optimizer or factories.MockOptimizer()
    torch.manual_seed(3)
    criterion.train()
    for ids in batches:
        factories.run_train_step(
            task, model, criterion, factories.create_batch(ids or [5]), optimizer, is_dummy=ids is None
        )
    task.optimizer_step(optimizer, model, 0)


@pytest.mark.parametrize("perturbation", ["none", "advt", "vat"])
@pytest.mark.parametrize("architecture", ["rnnsearch", "shared-transformer", "lstm", "lightconv", "fconv"])
def test_generator_gradient_matches_textbook(recorded_perturbation, architecture, perturbation):
    perturbation_settings = {} if perturbation == "none" else {"adv_epsilon": 0.3, "adv_weight": 0.7}
    task, model, criterion, critic = factories.build_lac(
        architecture, lac_translation_weight=0.05, lac_perturbation=perturbation, **perturbation_settings
    )
    sample = factories.create_batch()
    loss, _, log = factories.run_train_step(task, model, criterion, sample)
    gradient = factories.pop_gradient(model)

    textbook = TextbookPerturbations(model, sample, factories.create_config(**perturbation_settings))
    translation_loss = textbook.compute_loss(textbook.clean_log_probs)
    assert log["loss"].item() == pytest.approx(translation_loss.item())
    if perturbation != "none":
        translation_loss = textbook.compute_objective(
            {"advt": "adv_ce", "vat": "vat_kl"}[perturbation], recorded_perturbation.noise
        )
    expected = (
        0.05 * translation_loss
        - TextbookLac(critic, sample, factories.PAD).compute_scores(textbook.clean_log_probs.exp()).sum()
    )
    expected.backward()
    assert loss.item() == pytest.approx(expected.item())
    assert factories.compute_relative_error(gradient, factories.pop_gradient(model)) < 1e-5


@pytest.mark.parametrize(
    "critic_settings",
    [{}, {"critic_norm": "batch"}, {"critic_norm": "none", "critic_activation": "relu", "critic_blocks": 1}],
    ids=str,
)
def test_critic_steps_match_textbook(critic_settings):
    task, model, criterion, critic = factories.build_lac(
        critic_steps=3, gp_weight=4, critic_lr=0.01, **critic_settings
    )
    sample, reference, initial_weights = (
        factories.create_batch(),
        copy.deepcopy(critic).requires_grad_(),
        factories.flatten_weights(critic),
    )
    # SGD exposes an error in the gradient's scale, which Adam would hide.
    task.critic_trainer.optimizer = torch.optim.SGD(critic.parameters(), 0.01)
    run_update(task, model, criterion)

    optimizer, generator = torch.optim.SGD(reference.parameters(), 0.01), torch.Generator().manual_seed(3)
    fake = model(**sample["net_input"])[0].softmax(-1).detach()
    for _ in range(3):
        optimizer.zero_grad()
        mix_weights = torch.rand(MIX_WEIGHT_COUNT, generator=generator)[sample["id"]].double()
        TextbookLac(reference, sample, factories.PAD).compute_critic_loss(fake, mix_weights, 4).backward()
        optimizer.step()
    assert (
        factories.compute_relative_error(
            factories.flatten_weights(critic) - initial_weights,
            factories.flatten_weights(reference) - initial_weights,
        )
        < 1e-8
    )


@pytest.mark.parametrize(("start_update", "has_gradient"), [(0, True), (1, False)])
def test_critic_gradient_reaches_every_generator_weight_after_start_update(start_update, has_gradient):
    task, model, criterion, _ = factories.build_lac(lac_translation_weight=0, adv_start_update=start_update)
    factories.run_train_step(task, model, criterion, factories.create_batch())
    assert {bool(parameter.grad.any()) for parameter in model.parameters()} == {has_gradient}


def test_generator_and_critic_steps_are_isolated():
    task, model, criterion, critic = factories.build_lac(critic_steps=5)
    forward_calls, generator_before, critic_before = (
        [],
        factories.flatten_weights(model),
        factories.flatten_weights(critic),
    )
    model.register_forward_hook(lambda *_: forward_calls.append(1))
    factories.run_train_step(task, model, criterion, factories.create_batch())
    assert not list(criterion.parameters())  # so the generator's optimizer cannot hold the critic
    assert not factories.pop_gradient(critic).any()
    assert torch.equal(factories.flatten_weights(critic), critic_before)

    model.zero_grad()
    task.optimizer_step(factories.MockOptimizer(), model, 0)
    assert not factories.pop_gradient(model).any()
    assert torch.equal(factories.flatten_weights(model), generator_before)
    assert not torch.equal(factories.flatten_weights(critic), critic_before)
    assert {int(state["step"]) for state in task.critic_trainer.optimizer.state.values()} == {5}
    assert len(forward_calls) == 1


def compute_update_gradients(batches=((0, 1, 2, 3),), failed_batch=None):
    """Return the generator's gradient and the critic's first Adam moments."""
    task, model, criterion, critic = factories.build_lac()
    if failed_batch:
        factories.run_train_step(task, model, criterion, factories.create_batch(failed_batch))
        model.zero_grad()
    run_update(task, model, criterion, batches)
    moments = [task.critic_trainer.optimizer.state[parameter]["exp_avg"] for parameter in critic.parameters()]
    return factories.pop_gradient(model), torch.cat([moment.flatten() for moment in moments]).double()


@pytest.mark.parametrize(
    "arguments",
    [{"batches": [(0, 3), (1, 2)]}, {"batches": [(0, 1, 2, 3), None]}, {"failed_batch": (6, 7)}],
    ids=str,
)
def test_update_is_independent_of_micro_batches_dummies_and_failed_attempts(arguments):
    torch.testing.assert_close(compute_update_gradients(**arguments), compute_update_gradients())


@pytest.mark.parametrize(("scale", "overflows"), [(8.0, False), (2.0**40, True)])
def test_amp_overflow_updates_neither_network(scale, overflows):
    task, model, criterion, critic = factories.build_lac(dtype=torch.float32)
    sgd = SGD(Namespace(lr=[0.1], momentum=0, weight_decay=0), list(model.parameters()))
    optimizer = factories.create_amp_optimizer(scale, fp32_optimizer=sgd)
    initial_weights = factories.flatten_weights(model), factories.flatten_weights(critic)
    run_update(task, model, criterion, optimizer=optimizer)
    assert (
        torch.equal(factories.flatten_weights(model), initial_weights[0])
        == torch.equal(factories.flatten_weights(critic), initial_weights[1])
        == overflows
    )


def test_untrained_critic_reports_no_estimate():
    task, model, criterion, _ = factories.build_lac(dtype=torch.float32)
    assert "wasserstein" not in task.valid_step(factories.create_batch(), model, criterion)[2]
    run_update(task, model, criterion)
    assert {"wasserstein", "chrf3", "_bleu_sys_len"} <= set(
        task.valid_step(factories.create_batch(), model, criterion)[2]
    )


@pytest.mark.parametrize("setting", [{"adv_epsilon": 0.1}, {"vat_with_advt": True}], ids=str)
def test_perturbation_flag_without_perturbation_raises(setting):
    with pytest.raises(ValueError, match="needs --lac-perturbation"):
        factories.build_lac(**setting)


def test_criterion_raises_without_lac_task():
    with pytest.raises(ValueError, match="--task lac"):
        WganGpCriticCriterion(factories.create_config(WganGpConfig), factories.build_model()[0])


@pytest.mark.parametrize(
    "name", ["critic_steps", "critic_blocks", "critic_lr", "gp_weight", "lac_translation_weight"]
)
def test_negative_value_raises_error_naming_flag(name):
    with pytest.raises(ValueError, match=name.replace("_", "-")):
        factories.build_lac(**{name: -1})

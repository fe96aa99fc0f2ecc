"""Gradients on each device and in each precision. The same tests run on the CPU and on a GPU."""

import pytest
import torch

from benchmarks.textbook.lac import TextbookLac
from benchmarks.textbook.perturbations import TextbookPerturbations
from fairseq_advreg.criterions.critic_trainer import MIX_WEIGHT_COUNT
from tests.helpers import factories

VAT_WITH_ADVT = {"vat_with_advt": True, "adv_epsilon": 0.2}
LOSS_SCALE = 128


def configure_precision(precision, device):
    """Return the weights' dtype, the optimizer and the criterion's settings."""
    return (
        torch.half if precision == "fp16" else torch.float32,
        factories.create_amp_optimizer(LOSS_SCALE, device)
        if precision == "amp"
        else factories.MockOptimizer(LOSS_SCALE),
        {"adv_precision": "bf16"} if precision == "bf16" else {},
    )


def compute_perturbation_gradient(architecture, precision, device):
    dtype, optimizer, settings = configure_precision(precision, device)
    task, model = factories.build_model(architecture, dtype=dtype)
    criterion = factories.create_criterion("vat_kl", task, **VAT_WITH_ADVT, **settings)
    loss, _, log = factories.run_train_step(
        task, model.to(device), criterion, factories.create_batch(device=device), optimizer
    )
    assert loss.dtype == log["vat_loss"].dtype == torch.float32
    return factories.pop_gradient(model)


def compute_lac_gradients(architecture, precision, device):
    """Return the generator's gradient and the critic's first Adam moments."""
    dtype, optimizer, settings = configure_precision(precision, device)
    task, model, criterion, critic = factories.build_lac(architecture, dtype=dtype, **settings)
    critic.to(device)
    factories.run_train_step(
        task, model.to(device), criterion, factories.create_batch(device=device), optimizer
    )
    task.critic_trainer.update(seed=1)
    moments = [task.critic_trainer.optimizer.state[parameter]["exp_avg"] for parameter in critic.parameters()]
    return factories.pop_gradient(model), torch.cat([moment.flatten() for moment in moments]).double()


@pytest.mark.parametrize("task_runs_backward", [False, True])
@pytest.mark.parametrize("architecture", ["transformer", "lstm", "rnnsearch"])
def test_perturbation_gradient_matches_textbook(
    recorded_perturbation, device, architecture, task_runs_backward
):
    """cuDNN's LSTM has no backward pass outside training mode, so the probe must keep that mode.

    If `task_runs_backward`, two backward passes share one graph.
    """
    task, model = factories.build_model(architecture)
    model, sample = model.to(device), factories.create_batch(device=device)
    criterion = factories.create_criterion("vat_kl", task, **VAT_WITH_ADVT)
    if task_runs_backward:
        task.begin_epoch(1, model)
        criterion(model, sample)[0].backward()
    else:
        factories.run_train_step(task, model, criterion, sample)
    stock = factories.build_model(architecture)[1].to(device)
    TextbookPerturbations(stock, sample, factories.create_config(**VAT_WITH_ADVT)).compute_objective(
        "vat_kl", recorded_perturbation.noise
    ).backward()
    assert (
        factories.compute_relative_error(factories.pop_gradient(model), factories.pop_gradient(stock)) < 1e-5
    )


@pytest.mark.parametrize(
    ("architecture", "precision", "tolerance"),
    [
        *(
            (name, precision, 0.03)
            for name in ("transformer", "rnnsearch", "lstm")
            for precision in ("fp16", "amp")
        ),
        *((name, "bf16", 0.2) for name in factories.ARCHITECTURES),
    ],
)
def test_perturbation_gradient_matches_fp32_in_mixed_precision(device, architecture, precision, tolerance):
    mixed, full = (compute_perturbation_gradient(architecture, mode, device) for mode in (precision, "fp32"))
    assert 1e-5 < factories.compute_relative_error(mixed, full) < tolerance


def test_penalty_double_backward_matches_textbook(device):
    """The generator's cuDNN LSTM has no double backward, so the penalty must not reach it."""
    task, model, criterion, critic = factories.build_lac("lstm", gp_weight=4)
    model, critic, sample = model.to(device), critic.to(device), factories.create_batch(device=device)
    fake = model(**sample["net_input"])[0].softmax(-1).detach()
    mix_weights = torch.rand(MIX_WEIGHT_COUNT, generator=torch.Generator().manual_seed(1)).to(fake)[
        sample["id"]
    ]
    TextbookLac(critic.requires_grad_(), sample, factories.PAD).compute_critic_loss(
        fake, mix_weights, 4
    ).backward()
    expected, initial_weights = (
        factories.pop_gradient(critic.requires_grad_(False)),
        factories.flatten_weights(critic),
    )

    task.critic_trainer.optimizer = torch.optim.SGD(critic.parameters(), 1.0)
    factories.run_train_step(task, model, criterion, sample)
    task.critic_trainer.update(seed=1)
    assert (
        factories.compute_relative_error(initial_weights - factories.flatten_weights(critic), expected) < 1e-8
    )


@pytest.mark.parametrize("precision", ["fp16", "amp", "bf16"])
@pytest.mark.parametrize("architecture", ["rnnsearch", "lstm"])
def test_lac_gradients_match_fp32_in_mixed_precision(device, architecture, precision):
    mixed, full = (compute_lac_gradients(architecture, mode, device) for mode in (precision, "fp32"))
    assert 0 < factories.compute_relative_error(mixed[0], full[0]) < 0.03
    assert factories.compute_relative_error(mixed[1], full[1]) < 0.03

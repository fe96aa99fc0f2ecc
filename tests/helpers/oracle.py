"""Compare one training step with the textbook implementation of its objective."""

import pytest
import torch

from benchmarks.textbook.perturbations import TextbookPerturbations
from tests.helpers import factories

METHODS = {"advt": ("adv_ce", {}), "vat": ("vat_kl", {}), "both": ("vat_kl", {"vat_with_advt": True})}


def check_step(
    recorded_perturbation, task, model, method, sample=None, reference_model=None, factor=1, **settings
):
    name, method_settings = METHODS[method]
    settings = {"adv_epsilon": 0.3, "adv_weight": 0.7, **method_settings, **settings}
    sample, reference_model = sample or factories.create_batch(), reference_model or model
    torch.manual_seed(5)
    criterion = factories.create_criterion(name, task, **settings)
    loss, _, _ = factories.run_train_step(task, model, criterion, sample)
    gradient = factories.pop_gradient(model)

    torch.manual_seed(5)
    expected = TextbookPerturbations(
        reference_model, sample, factories.create_config(**settings), recorded_perturbation.cutoff_masks
    ).compute_objective(name, recorded_perturbation.noise, recorded_perturbation.labels)
    (factor * expected).backward()
    # lightconv and fconv round their softmaxes to fp32.
    assert loss.item() == pytest.approx(expected.item(), rel=1e-6)
    assert factories.compute_relative_error(gradient, factories.pop_gradient(reference_model)) < 1e-5
    return criterion

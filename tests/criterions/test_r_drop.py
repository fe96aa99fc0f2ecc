"""AdvT's KL term without a perturbation, against fairseq's R-Drop."""

import pytest
import torch

from tests.helpers import factories

r_drop = pytest.importorskip("fairseq.criterions.label_smoothed_cross_entropy_with_rdrop")


def test_one_sided_gradient_equals_r_drop_when_averaged_over_mask_order():
    task, model = factories.build_model(flags="--dropout 0.3")
    sample, seeds = factories.create_batch(), iter([1, 2, 2, 1, 1, 2])

    def seed_dropout(*_):
        torch.manual_seed(next(seeds))

    model.register_forward_pre_hook(seed_dropout)
    criterion = factories.create_criterion(
        "adv_ce", task, adv_epsilon=0, adv_kl_weight=5, adv_stock_layers=True
    )
    for _ in range(2):
        factories.run_train_step(task, model, criterion, sample)
    mean = factories.pop_gradient(model) / 2

    logits = torch.cat([model(**sample["net_input"])[0] for _ in range(2)])
    stock = r_drop.RdropLabelSmoothedCrossEntropyCriterion(task, False, 0.1, rdrop_alpha=5)
    stock(model, sample, net_output=(logits,))[0].backward()
    assert factories.compute_relative_error(mean, factories.pop_gradient(model)) < 1e-5


def test_two_sided_gradient_equals_r_drop_for_same_dropout_masks():
    task, model = factories.build_model(flags="--dropout 0.3")
    settings = {"adv_epsilon": 0, "adv_kl_weight": 5 / 2, "vat_gradient": "both", "adv_stock_layers": True}
    torch.manual_seed(1)
    factories.run_train_step(
        task, model, factories.create_criterion("adv_ce", task, **settings), factories.create_batch()
    )
    gradient = factories.pop_gradient(model)

    torch.manual_seed(1)
    sample = factories.create_batch()
    logits = torch.cat([model(**sample["net_input"])[0] for _ in range(2)])
    stock = r_drop.RdropLabelSmoothedCrossEntropyCriterion(task, False, 0.1, rdrop_alpha=5)
    stock(model, sample, net_output=(logits,))[0].backward()
    assert factories.compute_relative_error(gradient, factories.pop_gradient(model)) < 1e-5

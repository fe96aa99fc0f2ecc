"""The cost of a training step: pass counts, FLOPs and live autograd graphs."""

import weakref
from collections import Counter

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from fairseq_advreg.steps.output_layer import PROJECTIONS
from tests.helpers import factories


def count_passes(task, model, criterion, update_num=0):
    counts = Counter()
    layer = model.decoder.layers[0].fc1

    def record_pass(_layer, _inputs, output):
        counts["forward"] += 1
        output.register_hook(lambda _: counts.update(["input gradient"]))

    layer.register_forward_hook(record_pass)
    layer.weight.register_hook(lambda _: counts.update(["weight gradient"]))
    factories.run_train_step(task, model, criterion, factories.create_batch(), update_num=update_num)
    return counts["forward"], counts["input gradient"], counts["weight gradient"]


@pytest.mark.parametrize(
    ("name", "settings", "expected_counts"),
    [
        ("adv_ce", {}, (2, 2, 2)),
        ("vat_kl", {}, (3, 3, 2)),
        ("vat_kl", {"vat_with_advt": True}, (4, 4, 3)),
        ("vat_kl", {"vat_iterations": 2}, (4, 4, 2)),
        ("vat_kl", {"vat_direction": "sampled"}, (2, 3, 2)),
        ("vat_kl", {"vat_gradient": "both"}, (3, 3, 1)),  # one accumulation for both passes
        ("vat_kl", {"adv_epsilon": 0}, (2, 2, 2)),
        ("vat_kl", {"adv_weight": 0}, (1, 1, 1)),
    ],
)
def test_pass_counts_match_method(name, settings, expected_counts):
    task, model = factories.build_model()
    assert count_passes(task, model, factories.create_criterion(name, task, **settings)) == expected_counts


@pytest.mark.parametrize(("update_num", "expected_counts"), [(9, (1, 1, 1)), (10, (3, 3, 2))])
def test_pass_counts_follow_start_update(update_num, expected_counts):
    task, model = factories.build_model()
    assert (
        count_passes(task, model, factories.create_criterion("vat_kl", task, adv_start_update=10), update_num)
        == expected_counts
    )


def test_advt_and_vat_flops_are_6_and_8_thirds_of_baseline():
    def count_flops(name, **settings):
        task, model = factories.build_model()
        criterion = factories.create_criterion(name, task, **settings)
        factories.run_train_step(
            task, model, criterion, factories.create_batch()
        )  # the first one also verifies the packed step
        with FlopCounterMode(display=False) as counter:
            factories.run_train_step(task, model, criterion, factories.create_batch())
        # The matmuls inside attention have no weights, so the probe differentiates both of their operands.
        return counter.get_total_flops() - counter.get_flop_counts()["Global"][torch.ops.aten.bmm]

    baseline = count_flops("adv_ce", adv_weight=0)
    assert 3 * count_flops("adv_ce") / baseline == pytest.approx(6)
    assert 3 * count_flops("vat_kl") / baseline == pytest.approx(8)


@pytest.mark.parametrize("name", factories.CRITERIONS)
def test_step_keeps_one_autograd_graph_alive(name):
    class SavedTensor:
        def __init__(self, tensor):
            self.tensor = tensor
            live_tensors.add(self)

    live_tensors, live_counts = weakref.WeakSet(), []
    task, model = factories.build_model()
    model.register_forward_pre_hook(lambda *_: live_counts.append(len(live_tensors)))
    with torch.autograd.graph.saved_tensors_hooks(SavedTensor, lambda saved: saved.tensor):
        factories.run_train_step(
            task, model, factories.create_criterion(name, task), factories.create_batch()
        )
    assert len(live_counts) > 1
    assert set(live_counts) == {0}


@pytest.mark.parametrize("architecture", factories.ARCHITECTURES)
def test_output_projection_skips_padding(architecture):
    task, model = factories.build_model(architecture)
    assert type(model.decoder) in PROJECTIONS
    sample, shapes = factories.create_batch(), set()
    model.register_forward_hook(lambda _model, _inputs, output: shapes.add(output[0].shape))
    factories.run_train_step(task, model, factories.create_criterion("vat_kl", task), sample)
    assert sample["ntokens"] < sample["target"].numel()
    assert shapes == {(sample["ntokens"], factories.VOCABULARY_SIZE)}

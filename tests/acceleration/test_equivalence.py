"""Each accelerated layer matches the stock layer."""

import copy

import pytest
import torch
from torch import nn

from fairseq_advreg.acceleration.convert import REPLACEMENTS, accelerate_modules
from fairseq_advreg.ops import dropout, linear
from tests.helpers import factories


def compute_outputs_and_gradients(module, call, *inputs):
    inputs = [value.clone().requires_grad_() for value in inputs]
    outputs = [output for output in call(module, *inputs) if output is not None]
    sum(output.sin().sum() for output in outputs).backward()
    return [*outputs, *(value.grad for value in (*inputs, *module.parameters()))]


def assert_same_when_accelerated(stock, call, *inputs, **tolerance):
    accelerated = copy.deepcopy(stock)
    accelerate_modules(accelerated)
    assert type(accelerated) is not type(stock)
    torch.testing.assert_close(
        compute_outputs_and_gradients(accelerated, call, *inputs),
        compute_outputs_and_gradients(stock, call, *inputs),
        **tolerance,
    )


@pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="this torch has no oneDNN")
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(("input_size", "output_size"), [(64, 400), (400, 64)])
@pytest.mark.parametrize("onednn", [True, False])
def test_linear_matches_stock(monkeypatch, onednn, input_size, output_size, bias):
    monkeypatch.setattr(linear, "should_use_onednn", lambda: onednn)
    monkeypatch.setattr(linear, "MIN_HUGE_PAGE_BYTES", 1)
    torch.manual_seed(0)
    layer, x = nn.Linear(input_size, output_size, bias), torch.randn(30, 20, input_size).transpose(0, 1)
    assert "_Matmul" in linear.linear(x, layer.weight).grad_fn.name()
    assert_same_when_accelerated(layer, lambda module, x: [module(x)], x, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("p", [0.001, 0.1, 0.3, 0.9])
def test_dropout_has_expected_rate_and_scale(p):
    torch.manual_seed(0)
    x = (torch.rand(1001, 999) + 1).t().requires_grad_()
    y = dropout.dropout(x, p)
    y.sum().backward()
    is_kept = y != 0
    deviation = (p * (1 - p) / x.numel()) ** 0.5
    assert (~is_kept).double().mean() == pytest.approx(p, abs=4 * deviation)
    assert (~is_kept[:, 1:] & ~is_kept[:, :-1]).double().mean() == pytest.approx(p * p, abs=4 * deviation)
    torch.testing.assert_close(y, x * is_kept / (1 - p))
    torch.testing.assert_close(x.grad, is_kept / (1 - p))


def test_dropout_rate_is_exact_between_two_thresholds():
    torch.manual_seed(0)
    x, call_count = torch.ones(2**16), 2000
    dropped_count = sum(int((dropout.dropout(x, 0.25 / 2**16) == 0).sum()) for _ in range(call_count))
    assert dropped_count / call_count == pytest.approx(0.25, abs=0.06)


def test_dropout_follows_torch_seed():
    def draw_masks(seed):
        torch.manual_seed(seed)
        return [dropout.dropout(torch.ones(10_000), 0.5) for _ in range(2)]

    first, second = draw_masks(1)
    assert not torch.equal(first, second)
    assert torch.equal(first, draw_masks(1)[0])
    assert not torch.equal(first, draw_masks(2)[0])


def test_activation_checkpointing_replays_bulk_dropout_masks(monkeypatch):
    monkeypatch.setattr(dropout, "MIN_VALUE_COUNT", 1)

    def compute_gradient(flags):
        task, model = factories.build_model(flags=f"--dropout 0.3 --attention-dropout 0.2 {flags}")
        model.register_forward_hook(lambda *_: None)  # selects the general step
        factories.run_train_step(
            task, model, factories.create_criterion("vat_kl", task), factories.create_batch()
        )
        return factories.pop_gradient(model)

    assert (
        factories.compute_relative_error(compute_gradient("--checkpoint-activations"), compute_gradient(""))
        < 1e-9
    )


@pytest.mark.parametrize("stock_layers", [False, True])
@pytest.mark.parametrize("architecture", ["transformer", "lstm"])
def test_acceleration_converts_only_trained_model_and_preserves_state_dict(architecture, stock_layers):
    task, model = factories.build_model(architecture)
    factories.create_criterion("vat_kl", task, adv_stock_layers=stock_layers)
    state = copy.deepcopy(model.state_dict())
    task.begin_epoch(1, model)
    stock = [type(module) for module in factories.build_model(architecture)[1].modules()]
    accelerated = [REPLACEMENTS.get(module_class, module_class) for module_class in stock]
    assert accelerated != stock
    assert [type(module) for module in model.modules()] == (stock if stock_layers else accelerated)
    torch.testing.assert_close(model.state_dict(), state, equal_nan=True)

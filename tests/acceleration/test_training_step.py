"""Optimizations that span several layers give the stock gradients and updates."""

import pytest
import torch
from fairseq.optim.adam import Adam

from fairseq_advreg.acceleration.adam import FusedAdam
from fairseq_advreg.adversary.losses import compute_cross_entropy, make_kl_loss
from fairseq_advreg.ops import attention, chunked_loss, linear, memory, packing
from fairseq_advreg.ops.recurrent import make_recurrent_linear
from tests.helpers import factories


@pytest.fixture(params=[False, True], ids=["huge pages", "onednn"])
def lower_thresholds(request, monkeypatch):
    """Return a function that lowers the size thresholds, so that tiny models run the large-model kernels."""
    if request.param and not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("this torch has no oneDNN")

    def apply_thresholds():
        for module in (linear, packing):
            monkeypatch.setattr(module, "should_use_onednn", lambda: request.param)
        monkeypatch.setattr(linear, "MIN_ONEDNN_MULTIPLY_ADDS", 1)
        monkeypatch.setattr(linear, "MIN_HUGE_PAGE_BYTES", 1)
        monkeypatch.setattr(chunked_loss, "CHUNK_SIZE", 500)

    return apply_thresholds


def compute_gradient(architecture, flags, sample, dtype=torch.float64, **settings):
    task, model = factories.build_model(architecture, flags, dtype)
    torch.manual_seed(1)
    factories.run_train_step(
        task, model, factories.create_criterion("vat_kl", task, vat_with_advt=True, **settings), sample
    )
    return factories.pop_gradient(model)


@pytest.mark.parametrize("left_pad_target", [False, True])
@pytest.mark.parametrize(
    ("architecture", "flags"),
    [
        ("transformer", ""),
        ("transformer", "--decoder-normalize-before --activation-fn gelu"),
        ("transformer", "--cross-self-attention"),
        ("transformer", "--no-cross-attention"),
        ("transformer", "--checkpoint-activations"),
        ("lstm", "--encoder-layers 2 --decoder-layers 2 --dropout 0.3"),
        ("lstm", "--decoder-attention 0"),
    ],
)
def test_decoder_gradient_matches_stock(architecture, flags, left_pad_target):
    sample = factories.create_batch(left_pad_target=left_pad_target)
    accelerated, stock = (
        compute_gradient(architecture, flags, sample, adv_stock_layers=stock_layers)
        for stock_layers in (False, True)
    )
    assert factories.compute_relative_error(accelerated, stock) < 1e-5  # fairseq's own softmaxes are fp32


@pytest.mark.parametrize(
    ("architecture", "max_length"),
    [("transformer", 128), ("transformer", 3), ("lstm", 128), ("rnnsearch", 128)],
)
def test_model_gradient_matches_stock_in_fp32(lower_thresholds, monkeypatch, architecture, max_length):
    monkeypatch.setattr(attention, "MAX_MATMUL_LENGTH", max_length)
    sample = factories.create_batch(range(30))
    stock = compute_gradient(architecture, "", sample, torch.float32, adv_stock_layers=True)
    lower_thresholds()
    assert (
        factories.compute_relative_error(compute_gradient(architecture, "", sample, torch.float32), stock)
        < 1e-4
    )


def test_critic_double_backward_matches_stock_in_fp32(lower_thresholds):
    def compute_critic_update():
        task, model, criterion, critic = factories.build_lac(dtype=torch.float32)
        task.critic_trainer.optimizer, initial_weights = (
            torch.optim.SGD(critic.parameters(), 1.0),
            factories.flatten_weights(critic),
        )
        factories.run_train_step(task, model, criterion, factories.create_batch())
        task.critic_trainer.update(seed=1)
        return factories.flatten_weights(critic) - initial_weights

    stock = compute_critic_update()
    lower_thresholds()
    assert factories.compute_relative_error(compute_critic_update(), stock) < 1e-4


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.bfloat16, 0.02)])
@pytest.mark.parametrize("scale", [1, 0.7])
@pytest.mark.parametrize("kind", ["smoothed", "nll", "kl"])
def test_chunked_loss_matches_unchunked_loss(monkeypatch, kind, scale, dtype, tolerance):
    torch.manual_seed(0)
    logits, other = torch.randn(2, 11, 7, dtype=dtype)
    target = torch.randint(7, (11,))
    is_scored = torch.arange(11) < 10

    def compute_loss(logits, other=other):
        if kind == "kl":
            return make_kl_loss(other, is_scored)(logits)
        return compute_cross_entropy(logits, target, is_scored, 0.1 * (kind == "smoothed"))[0]

    def compute_value_and_gradients():
        leaves = logits.clone().requires_grad_(), other.clone().requires_grad_()
        value = compute_loss(*leaves)
        for _ in range(2):
            (scale * value).backward(retain_graph=True)
        return value, *(leaf.grad for leaf in leaves)

    unchunked = compute_value_and_gradients()
    monkeypatch.setattr(chunked_loss, "CHUNK_SIZE", 21)
    chunked = compute_value_and_gradients()
    node = chunked[0].grad_fn
    assert "Chunked" in (node if kind == "kl" else node.next_functions[0][0]).name()
    torch.testing.assert_close(
        (*chunked, compute_loss(logits)), (*unchunked, unchunked[0]), rtol=tolerance, atol=tolerance
    )


@pytest.mark.parametrize("batch", [(), (2,)])
def test_recurrent_linear_matches_matmul_after_partial_backward_pass(batch):
    torch.manual_seed(0)
    initial_state, weight = (torch.randn(*batch, size, 4).double().requires_grad_() for size in (3, 4))

    def compute_gradients(step):
        x = initial_state
        for _ in range(3):
            x = step(x).tanh()
        partial = torch.autograd.grad(x.sin().sum(), initial_state, retain_graph=True)
        return *partial, *torch.autograd.grad(x.sum(), [initial_state, weight])

    torch.testing.assert_close(
        compute_gradients(make_recurrent_linear(weight)), compute_gradients(lambda x: x @ weight.mT)
    )


@pytest.mark.parametrize("stock_layers", [False, True])
def test_train_step_fuses_adam_unless_stock_layers(stock_layers):
    (task, model), optimizer = factories.build_model(), factories.MockOptimizer()
    optimizer._optimizer = Adam(model.parameters())
    criterion = factories.create_criterion("adv_ce", task, adv_stock_layers=stock_layers)
    factories.run_train_step(task, model, criterion, factories.create_batch(), optimizer)
    assert type(optimizer._optimizer) is (Adam if stock_layers else FusedAdam)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_allocate_empty_returns_aligned_independent_memory(dtype):
    tensors = [memory.allocate_empty((3, 5), dtype).fill_(value) for value in range(20)]
    assert all(tensor.data_ptr() % 64 == 0 for tensor in tensors)
    assert torch.equal(torch.stack(tensors), torch.arange(20, dtype=dtype).view(-1, 1, 1).expand(-1, 3, 5))

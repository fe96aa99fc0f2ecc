"""The attention kernels against dense attention in float64."""

import pytest
import torch

from fairseq_advreg.ops.attention import KeyRanges, SentenceGrid
from fairseq_advreg.ops.packing import pack_tokens

HEAD_COUNT = 2


def pack_lengths(lengths, device, row_count=256):
    is_token = torch.arange(max(lengths), device=device) < torch.tensor(lengths, device=device)[:, None]
    return pack_tokens(is_token, is_token, max(lengths), row_count)


def attend_densely(query, key, value, queries, keys, is_causal, keep=1):
    is_visible = (queries.sentence_index[:, None] == keys.sentence_index) & keys.is_token
    q, k, v = (x.double().unflatten(1, (HEAD_COUNT, -1)).transpose(0, 1) for x in (query, key, value))
    scores = (q @ k.mT * q.size(2) ** -0.5).masked_fill(
        ~(is_visible.tril() if is_causal else is_visible), -1e9
    )
    return ((scores.softmax(-1) * keep) @ v).transpose(0, 1).flatten(1)


def assert_same_with_gradients(actual, expected, inputs, is_token, tolerance):
    output_gradient = torch.randn_like(actual) * is_token[:, None]
    results = [
        torch.cat(
            [output[is_token], *torch.autograd.grad(output, inputs, output_gradient.to(output))]
        ).double()
        for output in (actual, expected)
    ]
    assert (results[0] - results[1]).norm() < tolerance * results[1].norm()


@pytest.mark.parametrize(
    ("dtype", "head_dim", "tolerance"),
    [(torch.float32, 12, 1e-5), (torch.half, 128, 2e-3), (torch.bfloat16, 64, 2e-2)],
)
def test_attention_matches_dense_attention(device, dtype, head_dim, tolerance):
    torch.manual_seed(0)
    queries, memory = pack_lengths([3, 150, 1, 40, 17], device), pack_lengths([70, 2, 31, 1, 100], device)
    inputs = torch.randn(
        256, 3 * HEAD_COUNT * head_dim, device=device, dtype=dtype, requires_grad=True
    ).chunk(3, 1)
    for mask_class in (KeyRanges, SentenceGrid) if device == "cpu" else (KeyRanges,):
        for keys, is_causal in ((queries, False), (queries, True), (memory, False)):
            actual = mask_class.create(queries, keys, HEAD_COUNT, is_causal).attend(*inputs, 0)
            expected = attend_densely(*inputs, queries, keys, is_causal)
            assert actual.isfinite().all()
            assert_same_with_gradients(actual, expected, inputs, queries.is_token, tolerance)


def test_attention_dropout_uses_one_mask_in_both_directions(device):
    tokens, rate = pack_lengths([30, 20, 10], device, row_count=64), 0.25
    mask = KeyRanges.create(tokens, tokens, HEAD_COUNT, is_causal=False)
    inputs = [torch.randn(64, HEAD_COUNT * 64, device=device, requires_grad=True) for _ in range(3)]

    def attend(value, seed):
        torch.manual_seed(seed)
        return mask.attend(*inputs[:2], value, rate)

    # With identity matrices as values, the output is the attention weights after dropout.
    identity = torch.eye(64, device=device).repeat(1, HEAD_COUNT)
    keep, other = (
        attend(identity, seed).unflatten(1, (HEAD_COUNT, -1)).transpose(0, 1) > 0 for seed in (1, 2)
    )
    assert keep.sum().item() / (HEAD_COUNT * (30**2 + 20**2 + 10**2)) == pytest.approx(1 - rate, abs=0.03)
    assert not torch.equal(keep, other)
    assert not torch.equal(keep[0], keep[1])
    expected = attend_densely(*inputs, tokens, tokens, False, keep / (1 - rate))
    assert_same_with_gradients(attend(inputs[2], 1), expected, inputs, tokens.is_token, 1e-5)

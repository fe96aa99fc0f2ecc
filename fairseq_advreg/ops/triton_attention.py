# mypy: disable-error-code="no-untyped-def"
"""Triton kernels for attention over packed sentences, in which each query sees one contiguous range of keys.

FlexAttention has no dropout, and FlashAttention's variable-length kernels use a tile for every sentence.
Here a tile spans several sentences, and shapes depend only on the token count.
Triton reads the annotations of a kernel's parameters, so only the compile-time constants have any.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

# A program owns OUTER_BLOCK tokens of one head, and iterates over the other side INNER_BLOCK at a time.
OUTER_BLOCK, INNER_BLOCK = 64, 32
MIN_DOT_SIZE = 16
WARP_COUNT, STAGE_COUNT = 4, 2


@triton.jit
def _load_tile(pointer, stride, rows, is_valid, HEAD_DIM: tl.constexpr, TILE_DIM: tl.constexpr):
    columns = tl.arange(0, TILE_DIM)[None, :]
    offsets = rows[:, None] * stride + tl.program_id(1) * HEAD_DIM + columns
    return tl.load(pointer + offsets, is_valid[:, None] & (columns < HEAD_DIM), 0.0)


@triton.jit
def _store_tile(pointer, tile, rows, is_valid, HEAD_DIM: tl.constexpr, TILE_DIM: tl.constexpr):
    columns = tl.arange(0, TILE_DIM)[None, :]
    offsets = (rows[:, None] * tl.num_programs(1) + tl.program_id(1)) * HEAD_DIM + columns
    tl.store(pointer + offsets, tile.to(pointer.dtype.element_ty), is_valid[:, None] & (columns < HEAD_DIM))


@triton.jit
def _load_ranges(ranges, rows, row_count):
    """Return each row's start and end, and the smallest range that covers all nonempty ones."""
    start = tl.load(ranges + 2 * rows, rows < row_count, 0)
    end = tl.load(ranges + 2 * rows + 1, rows < row_count, 0)
    return start, end, tl.min(tl.where(end > start, start, 2**30)), tl.max(tl.where(end > start, end, 0))


@triton.jit
def _multiply(a, b):
    return tl.dot(a.to(b.dtype), b, input_precision="tf32x3")


@triton.jit
def _apply_dropout(values, seed, rate, queries, keys, key_count):
    """The mask is a function of the seed, head, query and key, so the backward pass recomputes it."""
    if rate is not None:
        probability = tl.load(rate)
        is_kept = tl.rand(tl.load(seed) + tl.program_id(1), queries * key_count + keys) >= probability
        values = tl.where(is_kept, values / (1 - probability), 0.0)
    return values


@triton.jit
def _forward_kernel(
    query, key, value, output, log_sums, key_ranges, seed, rate,
    query_stride, key_stride, value_stride, query_count, key_count, scale,
    HEAD_DIM: tl.constexpr, TILE_DIM: tl.constexpr, OUTER: tl.constexpr, INNER: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * OUTER + tl.arange(0, OUTER)
    start, end, range_start, range_end = _load_ranges(key_ranges, rows, query_count)
    q = _load_tile(query, query_stride, rows, rows < query_count, HEAD_DIM, TILE_DIM)
    maximum, total = tl.full((OUTER,), -1e30, tl.float32), tl.zeros((OUTER,), tl.float32)
    context = tl.zeros((OUTER, TILE_DIM), tl.float32)
    for offset in range(range_start, range_end, INNER):
        keys = offset + tl.arange(0, INNER)
        k = _load_tile(key, key_stride, keys, keys < range_end, HEAD_DIM, TILE_DIM)
        v = _load_tile(value, value_stride, keys, keys < range_end, HEAD_DIM, TILE_DIM)
        is_visible = (keys[None, :] >= start[:, None]) & (keys[None, :] < end[:, None])
        scores = tl.where(is_visible, _multiply(q, tl.trans(k)) * scale, -float("inf"))
        new_maximum = tl.maximum(maximum, tl.max(scores, 1))
        weights, rescale_factor = tl.exp(scores - new_maximum[:, None]), tl.exp(maximum - new_maximum)
        maximum, total = new_maximum, total * rescale_factor + tl.sum(weights, 1)
        weights = _apply_dropout(weights, seed, rate, rows[:, None], keys[None, :], key_count)
        context = context * rescale_factor[:, None] + _multiply(weights, v)
    total = tl.where(total == 0, 1.0, total)  # padding sees no key, and its output is zero
    _store_tile(output, context / total[:, None], rows, rows < query_count, HEAD_DIM, TILE_DIM)
    tl.store(log_sums + tl.program_id(1) * query_count + rows, maximum + tl.log(total), rows < query_count)


@triton.jit
def _query_gradient_kernel(
    query, key, value, output, log_sums, output_gradient, deltas, query_gradient, key_ranges, seed, rate,
    query_stride, key_stride, value_stride, query_count, key_count, scale,
    HEAD_DIM: tl.constexpr, TILE_DIM: tl.constexpr, OUTER: tl.constexpr, INNER: tl.constexpr,
):  # fmt: skip
    """Also writes `deltas`, the dot product of each output with its gradient."""
    rows = tl.program_id(0) * OUTER + tl.arange(0, OUTER)
    is_valid, width = rows < query_count, tl.num_programs(1) * HEAD_DIM
    start, end, range_start, range_end = _load_ranges(key_ranges, rows, query_count)
    q = _load_tile(query, query_stride, rows, is_valid, HEAD_DIM, TILE_DIM)
    d_output = _load_tile(output_gradient, width, rows, is_valid, HEAD_DIM, TILE_DIM)
    delta = tl.sum(_load_tile(output, width, rows, is_valid, HEAD_DIM, TILE_DIM).to(tl.float32) * d_output, 1)
    tl.store(deltas + tl.program_id(1) * query_count + rows, delta, is_valid)
    log_sum = tl.load(log_sums + tl.program_id(1) * query_count + rows, is_valid, 0.0)
    d_q = tl.zeros((OUTER, TILE_DIM), tl.float32)
    for offset in range(range_start, range_end, INNER):
        keys = offset + tl.arange(0, INNER)
        k = _load_tile(key, key_stride, keys, keys < range_end, HEAD_DIM, TILE_DIM)
        v = _load_tile(value, value_stride, keys, keys < range_end, HEAD_DIM, TILE_DIM)
        is_visible = (keys[None, :] >= start[:, None]) & (keys[None, :] < end[:, None])
        scores = tl.where(is_visible, _multiply(q, tl.trans(k)) * scale, -float("inf"))
        d_weights = _multiply(d_output, tl.trans(v))
        d_weights = _apply_dropout(d_weights, seed, rate, rows[:, None], keys[None, :], key_count)
        d_q += _multiply(tl.exp(scores - log_sum[:, None]) * (d_weights - delta[:, None]), k)
    _store_tile(query_gradient, d_q * scale, rows, is_valid, HEAD_DIM, TILE_DIM)


@triton.jit
def _key_gradient_kernel(
    query, key, value, log_sums, output_gradient, deltas, key_gradient, value_gradient, query_ranges,
    seed, rate, query_stride, key_stride, value_stride, query_count, key_count, scale,
    HEAD_DIM: tl.constexpr, TILE_DIM: tl.constexpr, OUTER: tl.constexpr, INNER: tl.constexpr,
):  # fmt: skip
    keys = tl.program_id(0) * OUTER + tl.arange(0, OUTER)
    is_valid, width = keys < key_count, tl.num_programs(1) * HEAD_DIM
    start, end, range_start, range_end = _load_ranges(query_ranges, keys, key_count)
    k = _load_tile(key, key_stride, keys, is_valid, HEAD_DIM, TILE_DIM)
    v = _load_tile(value, value_stride, keys, is_valid, HEAD_DIM, TILE_DIM)
    d_k, d_v = tl.zeros((OUTER, TILE_DIM), tl.float32), tl.zeros((OUTER, TILE_DIM), tl.float32)
    for offset in range(range_start, range_end, INNER):
        rows = offset + tl.arange(0, INNER)
        q = _load_tile(query, query_stride, rows, rows < range_end, HEAD_DIM, TILE_DIM)
        d_output = _load_tile(output_gradient, width, rows, rows < range_end, HEAD_DIM, TILE_DIM)
        log_sum = tl.load(log_sums + tl.program_id(1) * query_count + rows, rows < range_end, 0.0)
        delta = tl.load(deltas + tl.program_id(1) * query_count + rows, rows < range_end, 0.0)
        is_visible = (rows[None, :] >= start[:, None]) & (rows[None, :] < end[:, None])
        scores = tl.where(is_visible, _multiply(k, tl.trans(q)) * scale, -float("inf"))
        weights = tl.exp(scores - log_sum[None, :])
        dropped_weights = _apply_dropout(weights, seed, rate, rows[None, :], keys[:, None], key_count)
        d_v += _multiply(dropped_weights, d_output)
        d_k += _multiply(dropped_weights * _multiply(v, tl.trans(d_output)) - weights * delta[None, :], q)
    _store_tile(key_gradient, d_k * scale, keys, is_valid, HEAD_DIM, TILE_DIM)
    _store_tile(value_gradient, d_v, keys, is_valid, HEAD_DIM, TILE_DIM)


def _launch(kernel: Any, row_count: int, head_count: int, *tensors: Tensor | None) -> None:
    """Run `kernel` over `row_count` rows. `tensors` start with the query, key and value."""
    query, key, value = (tensor for tensor in tensors[:3] if tensor is not None)
    head_dim = query.size(1) // head_count
    # Halved fp32 tiles fit the 99 kB of shared memory of consumer GPUs.
    outer, inner = (2 * block // query.element_size() for block in (OUTER_BLOCK, INNER_BLOCK))
    kernel[triton.cdiv(row_count, outer), head_count](
        *tensors,
        *(query.stride(0), key.stride(0), value.stride(0), len(query), len(key), head_dim**-0.5),
        *(head_dim, max(MIN_DOT_SIZE, triton.next_power_of_2(head_dim)), outer, max(MIN_DOT_SIZE, inner)),
        num_warps=WARP_COUNT,
        num_stages=STAGE_COUNT,
    )


class RangeAttention(torch.autograd.Function):
    """Multi-head attention. `ops.attention.KeyRanges` describes the arguments."""

    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_ranges: Tensor,
        query_ranges: Tensor,
        head_count: int,
        rate: Tensor | None,
    ) -> Tensor:
        seed = None if rate is None else torch.randint(2**62, (1,), device=query.device)
        output = query.new_empty(query.shape)
        log_sums = query.new_empty(head_count, len(query), dtype=torch.float32)
        inputs = query, key, value
        _launch(_forward_kernel, len(query), head_count, *inputs, output, log_sums, key_ranges, seed, rate)
        ctx.save_for_backward(*inputs, output, log_sums, key_ranges, query_ranges, seed, rate)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, output, log_sums, key_ranges, query_ranges, seed, rate = ctx.saved_tensors
        d_query, d_key, d_value = (tensor.new_empty(tensor.shape) for tensor in inputs)
        shared = log_sums, output_gradient.contiguous(), torch.empty_like(log_sums)
        query_arguments = *inputs, output, *shared, d_query, key_ranges, seed, rate
        _launch(_query_gradient_kernel, len(d_query), len(log_sums), *query_arguments)
        key_arguments = *inputs, *shared, d_key, d_value, query_ranges, seed, rate
        _launch(_key_gradient_kernel, len(d_key), len(log_sums), *key_arguments)
        return d_query, d_key, d_value, None, None, None, None

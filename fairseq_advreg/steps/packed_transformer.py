"""The training forward pass of a stock Transformer on packed tokens. It reads the stock modules' weights."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from fairseq.modules import SinusoidalPositionalEmbedding
from torch import Tensor, nn

from fairseq_advreg.ops.attention import AttentionMask
from fairseq_advreg.ops.dropout import dropout
from fairseq_advreg.ops.fusion import fuse, get_constant, is_fusing
from fairseq_advreg.ops.linear import linear


class _Sublayer(NamedTuple):
    function: Callable[[Tensor], Tensor]
    dropout_rate: float
    norm: nn.LayerNorm


def run_encoder(encoder: Any, vectors: Tensor, positions: Tensor, mask: AttentionMask) -> Tensor:
    """Map the embedding lookups `vectors` (row_count, dim) to the encoder's output."""
    sublayers = [
        _Sublayer(function, layer.dropout_module.p, norm)
        for layer in encoder.layers
        for function, norm in (
            (functools.partial(_attend, layer.self_attn, mask, None), layer.self_attn_layer_norm),
            (functools.partial(_feed_forward, layer), layer.final_layer_norm),
        )
    ]
    return _run_sublayers(encoder, _embed(encoder, vectors, positions), sublayers)


def run_decoder(
    decoder: Any,
    vectors: Tensor,
    positions: Tensor,
    memory: Tensor,
    self_mask: AttentionMask,
    cross_mask: AttentionMask,
) -> Tensor:
    """Map the embedding lookups `vectors` (row_count, dim) to the input of the output projection."""
    sublayers = [
        _Sublayer(function, layer.dropout_module.p, norm)
        for layer in decoder.layers
        for function, norm in (
            (functools.partial(_attend, layer.self_attn, self_mask, None), layer.self_attn_layer_norm),
            (
                functools.partial(_attend, layer.encoder_attn, cross_mask, memory),
                layer.encoder_attn_layer_norm,
            ),
            (functools.partial(_feed_forward, layer), layer.final_layer_norm),
        )
    ]
    x = _run_sublayers(decoder, _embed(decoder, vectors, positions), sublayers)
    return x if decoder.project_out_dim is None else apply_linear(decoder.project_out_dim, x)


def apply_linear(module: nn.Linear, x: Tensor) -> Tensor:
    return linear(x, module.weight, module.bias)


def _embed(stack: Any, vectors: Tensor, positions: Tensor) -> Tensor:
    x = stack.embed_scale * vectors
    if getattr(stack, "project_in_dim", None) is not None:
        x = apply_linear(stack.project_in_dim, x)
    if (module := stack.embed_positions) is not None:
        if isinstance(module, SinusoidalPositionalEmbedding):
            position_count = 2 ** len(positions).bit_length()
            table = _get_sinusoids(
                position_count, module.embedding_dim, module.padding_idx, x.dtype, x.device
            )
        else:
            table = module.weight
        x = x + nn.functional.embedding(positions + (module.padding_idx + 1), table)
    if stack.layernorm_embedding is not None:
        x = stack.layernorm_embedding(x)
    return dropout(x, stack.dropout_module.p)


@functools.cache
def _get_sinusoids(
    count: int, dim: int, padding_index: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Return a table at a fixed address. The module replaces its own when a longer sentence arrives."""
    table = SinusoidalPositionalEmbedding.get_embedding(count + padding_index + 1, dim, padding_index)
    return table.to(device, dtype)


def _run_sublayers(stack: Any, x: Tensor, sublayers: list[_Sublayer]) -> Tensor:
    """Each residual addition is followed by a norm: the sublayer's own, or with pre-norm the next one's."""
    is_pre_norm, hidden = stack.layers[0].normalize_before, x
    norms: list[Any] = [sublayer.norm for sublayer in sublayers]
    if is_pre_norm:
        hidden, norms = norms[0](x), [*norms[1:], stack.layer_norm]
    for sublayer, norm in zip(sublayers, norms, strict=True):
        update, rate = sublayer.function(hidden), _get_rate(sublayer.dropout_rate, x.device)
        norm_arguments = None if norm is None else (norm.weight, norm.bias, norm.eps)
        x, hidden = _add_and_normalize(x, update, rate, norm_arguments, is_pre_norm)
    return hidden


def _get_rate(rate: float, device: torch.device) -> float | Tensor:
    return get_constant(rate, device) if rate and is_fusing() else rate


@fuse
def _add_and_normalize(
    residual: Tensor,
    update: Tensor,
    rate: float | Tensor,
    norm_arguments: tuple[Tensor, Tensor, float] | None,
    is_pre_norm: bool,
) -> tuple[Tensor, Tensor]:
    """Return the next residual, and the next sublayer's input in the matmuls' dtype."""
    normalized = total = residual + dropout(update, rate)
    if norm_arguments is not None:
        normalized = nn.functional.layer_norm(total, norm_arguments[0].shape, *norm_arguments)
    return total if is_pre_norm else normalized, normalized.to(update.dtype)


def _feed_forward(layer: Any, x: Tensor) -> Tensor:
    rate = _get_rate(layer.activation_dropout_module.p, x.device)
    return apply_linear(layer.fc2, _activate(layer.activation_fn, apply_linear(layer.fc1, x), rate))


@fuse
def _activate(activation: Callable[[Tensor], Tensor], x: Tensor, rate: float | Tensor) -> Tensor:
    return dropout(activation(x), rate)


def _attend(attention: Any, mask: AttentionMask, memory: Tensor | None, x: Tensor) -> Tensor:
    if memory is None:
        query, key, value = _project(x, attention.q_proj, attention.k_proj, attention.v_proj)
    else:
        query = apply_linear(attention.q_proj, x)
        key, value = _project(memory, attention.k_proj, attention.v_proj)
    context = mask.attend(query, key, value, attention.dropout_module.p)
    return apply_linear(attention.out_proj, context)


def _project(x: Tensor, *modules: nn.Linear) -> tuple[Tensor, ...]:
    """Apply several linear layers of one output size to `x`, on a GPU in a single matmul."""
    if x.is_cpu:
        return tuple(apply_linear(module, x) for module in modules)
    weight, bias = (torch.cat([getattr(module, name) for module in modules]) for name in ("weight", "bias"))
    return linear(x, weight, bias).chunk(len(modules), dim=1)

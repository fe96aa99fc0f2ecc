"""Make one fairseq optimizer reduce, scale and clip a flat gradient, instead of each parameter's."""

from collections.abc import Callable
from typing import Any

import torch
from fairseq.optim import FairseqOptimizer, FP16Optimizer
from torch import Tensor

from fairseq_advreg.ops.flat_gradient import FlatGradient, split_like

Overrides = dict[str, Callable[..., Any]]


def use_flat_gradient(optimizer: Any, gradient: FlatGradient | None, process_group: Any) -> None:
    """Override methods on the `optimizer` instance, after removing those of an earlier call.

    Args:
        gradient: Of the model's trainable parameters. None restores the stock methods.
        process_group: The ranks to average over. The accelerated step bypasses the DDP wrapper.
    """
    for name in vars(optimizer).pop("_flat_gradient_overrides", ()):
        delattr(optimizer, name)
    if gradient is None:
        return
    overrides: Overrides = {}
    if process_group is not None:
        overrides["all_reduce_grads"] = lambda _model: gradient.average_over_ranks(process_group)
    if type(optimizer) is FP16Optimizer and _is_same_sequence(optimizer.fp16_params, gradient.parameters):
        overrides |= _create_fp16_overrides(optimizer, gradient)
    elif _has_stock_gradient_methods(optimizer) and _is_same_sequence(
        list(optimizer.params), gradient.parameters
    ):
        overrides |= _create_fp32_overrides(gradient)
    vars(optimizer).update(overrides, _flat_gradient_overrides=list(overrides))


def reduces_flat_gradient(optimizer: FairseqOptimizer | None) -> bool:
    return "all_reduce_grads" in getattr(optimizer, "_flat_gradient_overrides", ())


def _is_same_sequence(first: list[Tensor], second: list[Tensor]) -> bool:
    return list(map(id, first)) == list(map(id, second))


def _has_stock_gradient_methods(optimizer: Any) -> bool:
    return all(
        getattr(type(optimizer), name, None) is getattr(FairseqOptimizer, name)
        for name in ("zero_grad", "multiply_grads", "clip_grad_norm")
    )


def _create_fp32_overrides(gradient: FlatGradient) -> Overrides:
    def clip_grad_norm(max_norm: float, aggregate_norm_fn: None = None) -> Tensor:
        buffer = gradient.buffer
        # On the CPU, a dot product is faster and more accurate than the norm of one long vector.
        norm = (buffer.dot(buffer).sqrt() if buffer.is_cpu else torch.linalg.vector_norm(buffer)).cpu()
        if max_norm > 0 and (factor := max_norm / (norm.item() + 1e-6)) < 1:
            buffer.mul_(factor)
        return norm  # on the CPU, so that the trainer's checks and meters launch no kernels

    return {
        "zero_grad": gradient.buffer.zero_,
        "multiply_grads": gradient.buffer.mul_,
        "clip_grad_norm": clip_grad_norm,
    }


def _create_fp16_overrides(optimizer: FP16Optimizer, gradient: FlatGradient) -> Overrides:
    """Replace the copies between the fp16 parameters and their fp32 masters, one kernel each in fairseq."""
    if not optimizer.has_flat_params or optimizer.scaler is None:
        return {}
    (master,) = optimizer.fp32_params.values()
    weights: list[Any] = [parameter.detach() for parameter in gradient.parameters]
    master_weights: list[Any] = split_like(master.detach(), weights)

    def copy_gradient() -> None:
        if optimizer._needs_sync:
            master.grad.copy_(gradient.buffer)
            optimizer._needs_sync = False

    def clip_grad_norm(max_norm: float, aggregate_norm_fn: None = None) -> Tensor:
        # As in fairseq, the loss scale and the clipping factor are applied together, in `step`.
        norm = torch.linalg.vector_norm(gradient.buffer, dtype=torch.float32).item() * float(
            optimizer._multiply_factor
        )
        if norm > max_norm > 0:
            optimizer._multiply_factor *= max_norm / norm
        optimizer.scaler.check_overflow(norm)
        return torch.tensor(norm)

    def zero_grad() -> None:
        gradient.buffer.zero_()
        optimizer._needs_sync = True  # the master gradient is not cleared, but overwritten
        optimizer._multiply_factor = 1 / float(optimizer.scaler.loss_scale)

    return {
        "zero_grad": zero_grad,
        "clip_grad_norm": clip_grad_norm,
        "_sync_fp16_grads_to_fp32": copy_gradient,
        "_sync_fp32_params_to_fp16": lambda: torch._foreach_copy_(weights, master_weights),
    }

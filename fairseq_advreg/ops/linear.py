"""fp32 matmuls on the CPU: through oneDNN where MKL runs at half speed, and otherwise into huge pages."""

import os
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_advreg.ops.cpu_features import should_use_onednn
from fairseq_advreg.ops.memory import MIN_HUGE_PAGE_BYTES, allocate_empty

# Below this, oneDNN's overhead for each call and each new shape outweighs its speed.
MIN_ONEDNN_MULTIPLY_ADDS = 4_000_000
KERNEL_CACHE_CAPACITY = 64  # about one update's shapes


def limit_kernel_caches() -> None:
    """Limit the caches of oneDNN and torch, which would grow by 1 GB at their default of 1,024 kernels.

    Both read their variable at the first matmul.
    """
    if should_use_onednn():
        for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(variable, str(KERNEL_CACHE_CAPACITY))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear`."""
    if x.is_cpu and x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        multiply_add_count = x.numel() * len(weight)
        if multiply_add_count >= (
            MIN_ONEDNN_MULTIPLY_ADDS if should_use_onednn() else MIN_HUGE_PAGE_BYTES / 4 * x.size(-1)
        ):
            return _Matmul.apply(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


def autocast_once(x: Tensor) -> Tensor:
    """Cast an operand of several matmuls, which autocast would cast again for each."""
    device_type = x.device.type
    is_enabled = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    return x.to(torch.get_autocast_dtype(device_type)) if is_enabled else x


def compute_weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """Return grad^T x. oneDNN copies a transposed left operand, so use the order that copies less."""
    grad, x = grad.reshape(-1, grad.size(-1)), x.reshape(-1, x.size(-1))
    if grad.is_cpu and should_use_onednn() and grad.numel() > x.numel() + grad.size(1) * x.size(1):
        return linear(x.t(), grad.t()).t()
    return linear(grad.t(), x.t())


class _Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        if should_use_onednn():
            if not (weight.is_contiguous() or weight.t().is_contiguous()):
                weight = weight.contiguous()  # other strides select oneDNN's reference kernel
            # The result is a view, which autograd would not let the caller change in place.
            return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "").detach()
        output = allocate_empty((*x.shape[:-1], len(weight)), x.dtype)
        torch.mm(x.reshape(-1, x.size(-1)), weight.t(), out=output.view(-1, len(weight)))
        return output if bias is None else output.add_(bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        grad = grad.contiguous()
        return (
            linear(grad, weight.t()) if needs_x else None,
            compute_weight_gradient(grad, x) if needs_weight else None,
            grad.reshape(-1, grad.size(-1)).sum(dim=0) if needs_bias else None,
        )


class FastLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)

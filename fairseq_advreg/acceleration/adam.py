"""fairseq's Adam through torch's fused kernel, which reads and writes each tensor once."""

import functools
import math
from collections import defaultdict
from typing import Any

import torch
from fairseq.optim.adam import Adam


class FusedAdam(Adam):
    """Its state is the stock one, so either class loads the other's checkpoints."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        batches = defaultdict(list)
        for index, group in enumerate(self.param_groups):
            for parameter in group["params"]:
                if (gradient := parameter.grad) is None:
                    continue
                state = self.state[parameter]
                if closure or group["amsgrad"] or not self._supports_fused_kernel(parameter, state):
                    return super().step(closure)
                batches[index, parameter.device, state["step"]].append(
                    (parameter, gradient.contiguous(), state)
                )

        for (index, device, step_count), batch in batches.items():
            group, (parameters, gradients, states) = self.param_groups[index], zip(*batch, strict=True)
            beta1, beta2 = group["betas"]
            # The kernel only reads the step counts, so one tensor serves all parameters.
            torch._fused_adamw_(
                parameters,
                gradients,
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                [torch.full((), step_count + 1.0, device=device)] * len(states),
                lr=group["lr"],
                beta1=beta1,
                beta2=beta2,
                weight_decay=group["weight_decay"],
                # fairseq adds epsilon before the bias correction, and torch after it.
                eps=group["eps"] / math.sqrt(1 - beta2 ** (step_count + 1)),
                amsgrad=False,
                maximize=False,
            )
            for state in states:
                state["step"] += 1
        return None

    @functools.cached_property
    def _supported_moments(self) -> dict[int, torch.Tensor]:
        """The first moment with which each parameter last passed the check, by the parameter's id."""
        return {}

    def _supports_fused_kernel(self, parameter: Any, state: dict[str, Any]) -> bool:
        """The stock step creates the state, and converts the tensors that the kernel would misread."""
        if not state:
            return False
        if self._supported_moments.get(id(parameter)) is state["exp_avg"]:
            return True
        is_supported = (
            parameter.dtype in (torch.float32, torch.float64)
            and (parameter.is_cpu or parameter.is_cuda)
            and not parameter.grad.is_sparse
            and all(
                tensor.device == parameter.device
                and tensor.dtype == parameter.dtype
                and tensor.is_contiguous()
                for tensor in (parameter, state["exp_avg"], state["exp_avg_sq"])
            )
        )
        if is_supported:
            self._supported_moments[id(parameter)] = state["exp_avg"]
        return is_supported

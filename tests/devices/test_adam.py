import copy
from unittest.mock import Mock

import pytest
import torch
from fairseq.optim.adam import Adam

from fairseq_advreg.acceleration.adam import FusedAdam


@pytest.mark.parametrize("weight_decay", [0, 0.1])
def test_fused_adam_matches_stock_when_steps_are_skipped_and_state_is_reloaded(
    monkeypatch, device, weight_decay
):
    kernel = Mock(wraps=torch._fused_adamw_)
    monkeypatch.setattr(torch, "_fused_adamw_", kernel)

    def run_optimizers(*optimizer_classes):
        torch.manual_seed(0)
        parameters, state = [torch.randn(5, size, device=device).requires_grad_() for size in (3, 70)], None
        for optimizer_class in optimizer_classes:
            # eps=0.1 detects whether epsilon is added before or after the bias correction.
            optimizer = optimizer_class(
                parameters, lr=0.1, betas=(0.9, 0.98), eps=0.1, weight_decay=weight_decay
            )
            if state:
                optimizer.load_state_dict(state)
            for step in range(5):
                parameters[0].grad = torch.randn(3, 5, device=device).t()
                parameters[1].grad = None if step == 2 else torch.randn(5, 70, device=device)
                optimizer.step()
            state = copy.deepcopy(optimizer.state_dict())
        return parameters, state["state"]

    torch.testing.assert_close(run_optimizers(FusedAdam, Adam, FusedAdam), run_optimizers(Adam, Adam, Adam))
    assert kernel.call_count >= 9

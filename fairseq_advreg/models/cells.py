"""Recurrent cells, without their matmuls, so that callers can move those out of the time loop."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_advreg.ops.fusion import fuse

# From (W x, U h, h) to the next h. The first two have shape (batch, gate_count * hidden).
Step = Callable[[Tensor, Tensor, Tensor], Tensor]


class Cell(NamedTuple):
    gate_count: int
    step: Step

    def apply_masked_step(
        self, from_input: Tensor, from_state: Tensor, state: Tensor, is_token: Tensor
    ) -> Tensor:
        """Return the next state. Padding, on either side of a sentence, leaves it unchanged."""
        return _apply_masked_step(self.step, from_input, from_state, state, is_token)


@fuse
def _apply_masked_step(
    step: Step, from_input: Tensor, from_state: Tensor, state: Tensor, is_token: Tensor
) -> Tensor:
    return torch.where(is_token.unsqueeze(1), step(from_input, from_state, state), state)


def _step_gru(from_input: Tensor, from_state: Tensor, state: Tensor) -> Tensor:
    sizes = [2 * state.size(1), state.size(1)]
    input_gates, input_candidate = from_input.split(sizes, dim=1)
    state_gates, state_candidate = from_state.split(sizes, dim=1)
    reset, update = torch.sigmoid(input_gates + state_gates).chunk(2, dim=1)
    candidate = torch.tanh(input_candidate + reset * state_candidate)
    return torch.lerp(candidate.to(state.dtype), state, update.to(state.dtype))


def _step_tanh(from_input: Tensor, from_state: Tensor, state: Tensor) -> Tensor:
    return torch.tanh(from_input + from_state)


CELLS = {"gru": Cell(3, _step_gru), "rnn": Cell(1, _step_tanh)}

"""The time loop of fairseq's LSTM decoder, on matmuls.

The stock attention multiplies the whole source elementwise, twice a step, and that takes half of an update.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from fairseq.models.lstm import AttentionLayer, LSTMDecoder
from torch import Tensor, nn

from fairseq_advreg.ops.recurrent import make_recurrent_linear
from fairseq_advreg.utils import override_attribute

TensorPair = tuple[Tensor, Tensor]


class FastLSTMDecoder(LSTMDecoder):
    def extract_features(
        self, prev_output_tokens: Tensor, encoder_out: Any = None, incremental_state: Any = None
    ) -> tuple[Tensor, Tensor | None]:
        with ExitStack() as stack:
            if self.training and incremental_state is None:
                for cell in self.layers:
                    stack.enter_context(override_attribute(cell, "forward", _make_cell_step(cell)))
                if self.attention is not None:
                    step = _make_attention_step(self.attention, encoder_out[0])
                    stack.enter_context(override_attribute(self.attention, "forward", step))
            return super().extract_features(prev_output_tokens, encoder_out, incremental_state)


def _make_cell_step(cell: nn.LSTMCell) -> Callable[[Tensor, TensorPair], TensorPair]:
    project = make_recurrent_linear(
        torch.cat([cell.weight_ih, cell.weight_hh], dim=1), cell.bias_ih + cell.bias_hh
    )

    def step(x: Tensor, previous: TensorPair) -> TensorPair:
        hidden, cell_state = previous
        input_gate, forget_gate, candidate, output_gate = project(torch.cat([x, hidden], dim=1)).chunk(
            4, dim=1
        )
        cell_state = torch.addcmul(forget_gate.sigmoid() * cell_state, input_gate.sigmoid(), candidate.tanh())
        return output_gate.sigmoid() * cell_state.tanh(), cell_state

    return step


def _make_attention_step(
    layer: AttentionLayer, source: Tensor
) -> Callable[[Tensor, Tensor, Tensor], TensorPair]:
    """Return the attention's forward function for `source` of shape (time, batch, dim)."""
    source = source.transpose(0, 1).contiguous()
    compute_scores, compute_context = make_recurrent_linear(source), make_recurrent_linear(source.mT)
    project_query, project_output = (
        make_recurrent_linear(module.weight, module.bias) for module in (layer.input_proj, layer.output_proj)
    )

    def step(hidden: Tensor, _source: Tensor, is_padding: Tensor | None) -> TensorPair:
        scores = compute_scores(project_query(hidden).unsqueeze(1))
        if is_padding is not None:
            scores = scores.masked_fill(is_padding.t().unsqueeze(1), -torch.inf)
        weights = scores.softmax(dim=2)
        output = project_output(torch.cat([compute_context(weights).squeeze(1), hidden], dim=1)).tanh()
        return output, weights.squeeze(1).t()

    return step

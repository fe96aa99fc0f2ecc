"""RNNsearch's attention, and the base class of the encoders that provide its keys and values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from fairseq.data import Dictionary
from fairseq.models import FairseqEncoder
from torch import Tensor

from fairseq_advreg.ops.linear import FastLinear
from fairseq_advreg.ops.recurrent import make_recurrent_linear


@dataclass(frozen=True)
class EncoderOutputSizes:
    state: int
    keys: int  # 0 without attention
    values: int


class EncoderOutput(NamedTuple):
    """The annotations h_j, after every matmul that does not depend on the decoder's state."""

    keys: Tensor  # batch x source x keys: U h_j of the additive attention
    values: Tensor  # batch x source x values: C h_j, since C sum_j(a_j h_j) = sum_j(a_j C h_j)
    is_token: Tensor  # batch x source
    initial_state: Tensor  # batch x state
    sentence_index: Tensor  # batch: which of the encoded sentences each row holds

    def compute_attention(self, query: Tensor, score: torch.nn.Module) -> Tensor:
        """Return a_j = softmax_j(v tanh(W s + U h_j)), where `query` is W s and `score` applies v."""
        energies = score((self.keys + query.unsqueeze(1)).tanh_()).squeeze(2)
        return energies.masked_fill(~self.is_token, -torch.inf).softmax(dim=1)

    def make_context_function(self) -> Callable[[Tensor], Tensor]:
        """Return the function from a step's weights a_j to sum_j(a_j C h_j)."""
        multiply = make_recurrent_linear(self.values.mT)
        return lambda weights: multiply(weights.to(self.values.dtype).unsqueeze(1)).squeeze(1)


def compute_uniform_weights(is_token: Tensor) -> Tensor:
    return is_token / is_token.sum(dim=1, keepdim=True)


class AnnotatingEncoder(FairseqEncoder):
    """Converts a subclass's annotations into the decoder's `EncoderOutput`."""

    def __init__(self, dictionary: Dictionary, annotation_size: int, sizes: EncoderOutputSizes) -> None:
        super().__init__(dictionary)
        self.sizes = sizes
        self.to_keys_and_values = FastLinear(annotation_size, sizes.keys + sizes.values, bias=False)
        self.to_initial_state = FastLinear(annotation_size, sizes.state)

    def annotate(self, src_tokens: Tensor, is_token: Tensor) -> Tensor:
        """Return shape (batch, source, annotation_size), in the order of `src_tokens`, padding included."""
        raise NotImplementedError

    def forward(
        self, src_tokens: Tensor, src_lengths: Tensor | None = None, **unused: object
    ) -> EncoderOutput:
        is_token = src_tokens != self.dictionary.pad()
        annotations = self.annotate(src_tokens, is_token)
        mean = (annotations * compute_uniform_weights(is_token).to(annotations.dtype).unsqueeze(2)).sum(dim=1)
        keys, values = self.to_keys_and_values(annotations).split([self.sizes.keys, self.sizes.values], dim=2)
        initial_state = torch.tanh(self.to_initial_state(mean)).to(self.to_initial_state.weight.dtype)
        sentence_index = torch.arange(len(src_tokens), device=src_tokens.device)
        return EncoderOutput(keys, values, is_token, initial_state, sentence_index)

    def reorder_encoder_out(self, encoder_out: EncoderOutput, new_order: Tensor) -> EncoderOutput:
        # Most steps of a beam search only reorder hypotheses within their own sentence.
        if torch.equal(encoder_out.sentence_index[new_order], encoder_out.sentence_index):
            return encoder_out
        return EncoderOutput(*(values.index_select(0, new_order) for values in encoder_out))

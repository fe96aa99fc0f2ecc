"""Reference RNNsearch: torch's GRU over packed sources, and a decoder that loops over time steps.

Each step scores the concatenation of its state with every annotation, and projects to the vocabulary.
"""

from collections.abc import Callable
from typing import Any

import torch
from fairseq import utils
from fairseq.data import Dictionary
from fairseq.models import FairseqDecoder, FairseqEncoder, FairseqEncoderDecoderModel, register_model
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from fairseq_advreg.models.rnnsearch import RNNsearchConfig


class Encoder(FairseqEncoder):
    def __init__(self, cfg: RNNsearchConfig, dictionary: Dictionary) -> None:
        super().__init__(dictionary)
        self.embed_tokens = nn.Embedding(len(dictionary), cfg.encoder_embed_dim, dictionary.pad())
        self.gru = nn.GRU(cfg.encoder_embed_dim, cfg.encoder_hidden_size, bidirectional=True)

    def forward(self, src_tokens: Tensor, src_lengths: Tensor, **unused: object) -> tuple[Tensor, Tensor]:
        tokens = utils.convert_padding_direction(src_tokens, self.dictionary.pad(), left_to_right=True)
        embeddings = pack_padded_sequence(self.embed_tokens(tokens), src_lengths.cpu(), batch_first=True)
        return pad_packed_sequence(self.gru(embeddings)[0], batch_first=True)[
            0
        ], tokens != self.dictionary.pad()


class Decoder(FairseqDecoder):
    def __init__(self, cfg: RNNsearchConfig, dictionary: Dictionary) -> None:
        super().__init__(dictionary)
        hidden_size, annotation_size = cfg.decoder_hidden_size, 2 * cfg.encoder_hidden_size
        self.embed_tokens = nn.Embedding(len(dictionary), cfg.decoder_embed_dim, dictionary.pad())
        self.initial = nn.Linear(annotation_size, hidden_size)
        self.align, self.score = (
            nn.Linear(hidden_size + annotation_size, hidden_size),
            nn.Linear(hidden_size, 1, bias=False),
        )
        self.cell = nn.GRUCell(cfg.decoder_embed_dim + annotation_size, hidden_size)
        self.output = nn.Linear(hidden_size, len(dictionary))

    def forward(self, prev_output_tokens: Tensor, encoder_out: Any, **unused: object) -> tuple[Tensor, None]:
        h, is_token = encoder_out
        state, logits = self.initial(h.sum(1) / is_token.sum(1, keepdim=True)).tanh(), []
        align = self.make_alignment_function(h)
        for embedding in self.embed_tokens(prev_output_tokens).unbind(1):
            energies = (
                self.score(align(state.unsqueeze(1)).tanh()).squeeze(2).masked_fill(~is_token, -torch.inf)
            )
            context = torch.bmm(energies.softmax(1).unsqueeze(1), h).squeeze(1)
            state = self.cell(torch.cat([embedding, context], dim=1), state)
            logits.append(self.output(state))
        return torch.stack(logits, dim=1), None

    def make_alignment_function(self, h: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the function from a state s to W s + U h_j, for every j."""
        return lambda state: self.align(torch.cat([state.expand(-1, h.size(1), -1), h], dim=2))


class PrecomputingDecoder(Decoder):
    """Computes U h_j once for all steps, as the appendix of Bahdanau et al. advises."""

    def make_alignment_function(self, h: Tensor) -> Callable[[Tensor], Tensor]:
        w, u = self.align.weight.split([self.cell.hidden_size, h.size(2)], dim=1)
        keys = nn.functional.linear(h, u, self.align.bias)
        return lambda state: keys + nn.functional.linear(state, w)


@register_model("textbook_rnnsearch", dataclass=RNNsearchConfig)
class TextbookRNNsearch(FairseqEncoderDecoderModel):
    decoder_class = Decoder

    @classmethod
    def build_model(cls, cfg: RNNsearchConfig, task: Any) -> "TextbookRNNsearch":
        return cls(Encoder(cfg, task.source_dictionary), cls.decoder_class(cfg, task.target_dictionary))


@register_model("precomputing_rnnsearch", dataclass=RNNsearchConfig)
class PrecomputingRNNsearch(TextbookRNNsearch):
    decoder_class = PrecomputingDecoder

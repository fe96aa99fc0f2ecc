"""`--arch rnnsearch`: Bahdanau et al. (2015), at the sizes of Sun et al. (2021)."""

from argparse import SUPPRESS
from dataclasses import dataclass
from typing import Any, Optional

import torch
from fairseq.data import Dictionary
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.models import FairseqEncoderDecoderModel, FairseqIncrementalDecoder, register_model
from fairseq.tasks import FairseqTask
from torch import Tensor, nn

from fairseq_advreg.acceleration.dropout import BulkDropout
from fairseq_advreg.config import check_minimum, check_probability, make_config_field
from fairseq_advreg.errors import InvalidConfigError
from fairseq_advreg.models.attention import (
    AnnotatingEncoder,
    EncoderOutput,
    EncoderOutputSizes,
    compute_uniform_weights,
)
from fairseq_advreg.models.cells import CELLS
from fairseq_advreg.models.pretrained_encoder import build_pretrained_encoder
from fairseq_advreg.ops.linear import FastLinear
from fairseq_advreg.ops.recurrent import apply_to_tokens, make_recurrent_linear

# Large inputs make an annotation depend mostly on its own token, so attention is learned on small corpora.
SOURCE_EMBEDDING_STD = 4

CellName: Any = ChoiceEnum(list(CELLS))


@dataclass
class RNNsearchConfig(FairseqDataclass):
    encoder_embed_dim: int = make_config_field(128, "size of the source embeddings")
    encoder_hidden_size: int = make_config_field(768, "units in each direction of the encoder")
    decoder_embed_dim: int = make_config_field(128, "size of the target embeddings")
    decoder_hidden_size: int = make_config_field(768, "units of the decoder and of its attention")
    dropout: float = make_config_field(0.0, "dropout on embeddings, annotations and the output layer's input")
    lac_cell: CellName = make_config_field("gru", "the recurrent cell; rnn is a plain tanh cell")
    lac_no_attention: bool = make_config_field(False, "use the mean of the annotations at every step")
    lac_pretrained_encoder: Optional[str] = make_config_field(
        None, "name or directory of a BERT, ALBERT or XLM-R encoder"
    )
    lac_freeze_encoder: bool = make_config_field(False, "freeze the pretrained encoder")
    # Filled in when training starts, so that a checkpoint needs none of the pretrained model's files.
    lac_encoder_description: Optional[str] = make_config_field(None, SUPPRESS)


def validate_rnnsearch_config(cfg: RNNsearchConfig) -> None:
    check_minimum(
        cfg, 1, "encoder_embed_dim", "encoder_hidden_size", "decoder_embed_dim", "decoder_hidden_size"
    )
    check_probability(cfg, "dropout")
    if cfg.lac_freeze_encoder and not cfg.lac_pretrained_encoder:
        raise InvalidConfigError("--lac-freeze-encoder needs --lac-pretrained-encoder")


@register_model("rnnsearch", dataclass=RNNsearchConfig)
class RNNsearchModel(FairseqEncoderDecoderModel):
    @classmethod
    def build_model(cls, cfg: RNNsearchConfig, task: FairseqTask) -> "RNNsearchModel":
        validate_rnnsearch_config(cfg)
        decoder = RNNsearchDecoder(cfg, task.target_dictionary)
        build_encoder = build_pretrained_encoder if cfg.lac_pretrained_encoder else RecurrentEncoder
        return cls(build_encoder(cfg, task.source_dictionary, decoder.encoder_output_sizes), decoder)


class RecurrentEncoder(AnnotatingEncoder):
    """Annotates each token with the states of a forward and a backward recurrent network."""

    def __init__(self, cfg: RNNsearchConfig, dictionary: Dictionary, sizes: EncoderOutputSizes) -> None:
        hidden = cfg.encoder_hidden_size
        super().__init__(dictionary, 2 * hidden, sizes)
        self.cell = CELLS[str(cfg.lac_cell)]
        self.embed_tokens = nn.Embedding(len(dictionary), cfg.encoder_embed_dim, dictionary.pad())
        self.embed_tokens.weight.data *= SOURCE_EMBEDDING_STD
        self.dropout = BulkDropout(cfg.dropout)
        gates = self.cell.gate_count * hidden
        self.from_input = nn.ModuleList(FastLinear(cfg.encoder_embed_dim, gates) for _ in range(2))
        self.from_state = nn.ModuleList(FastLinear(hidden, gates) for _ in range(2))

    def annotate(self, src_tokens: Tensor, is_token: Tensor) -> Tensor:
        embeddings = self.dropout(self.embed_tokens(src_tokens)).transpose(0, 1)
        directions = [
            self._run_direction(from_input(embeddings), is_token.t(), from_state, stride)
            for from_input, from_state, stride in zip(self.from_input, self.from_state, (1, -1), strict=True)
        ]
        return self.dropout(torch.cat(directions, dim=2))

    def _run_direction(self, inputs: Tensor, is_token: Tensor, from_state: Any, stride: int) -> Tensor:
        """Return one direction's states (batch, time, hidden). The arguments are time-major."""
        project_state = make_recurrent_linear(from_state.weight, from_state.bias)
        state = self.embed_tokens.weight.new_zeros(inputs.size(1), from_state.in_features)
        states: list[Tensor] = []
        for from_input, is_step_token in list(zip(inputs, is_token, strict=True))[::stride]:
            # The first state is zero in every row, so one row's matmul serves all rows.
            gates = (
                apply_to_tokens(project_state, state, is_step_token) if states else project_state(state[:1])
            )
            state = self.cell.apply_masked_step(from_input, gates, state, is_step_token)
            states.append(state)
        return torch.stack(states[::stride], dim=1)


class RNNsearchDecoder(FairseqIncrementalDecoder):
    """s_t = cell(s_{t-1}, [y_{t-1}; c_t]), where c_t attends from s_{t-1}; the logits are linear in s_t."""

    def __init__(self, cfg: RNNsearchConfig, dictionary: Dictionary) -> None:
        super().__init__(dictionary)
        self.cell = CELLS[str(cfg.lac_cell)]
        hidden = cfg.decoder_hidden_size
        sizes = self.encoder_output_sizes = EncoderOutputSizes(
            hidden, 0 if cfg.lac_no_attention else hidden, self.cell.gate_count * hidden
        )
        self.embed_tokens = nn.Embedding(len(dictionary), cfg.decoder_embed_dim, dictionary.pad())
        self.dropout = BulkDropout(cfg.dropout)
        self.from_input = FastLinear(cfg.decoder_embed_dim, sizes.values)
        # One matmul gives the attention's query and the cell's gates.
        self.from_state = FastLinear(hidden, sizes.keys + sizes.values)
        self.attention_score = nn.Linear(sizes.keys, 1, bias=False) if sizes.keys else None
        self.output_projection = FastLinear(hidden, len(dictionary))

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: EncoderOutput,
        incremental_state: Any = None,
        **unused: object,
    ) -> tuple[Tensor, dict[str, Any]]:
        features, extra = self.extract_features(prev_output_tokens, encoder_out, incremental_state)
        return self.output_layer(features), extra

    def extract_features(
        self,
        prev_output_tokens: Tensor,
        encoder_out: EncoderOutput,
        incremental_state: Any = None,
        **unused: object,
    ) -> tuple[Tensor, dict[str, Any]]:
        """Return the states (batch x target x hidden), and attention weights (batch x target x source)."""
        memory, state = encoder_out, encoder_out.initial_state
        if cached := self.get_incremental_state(incremental_state, "recurrent"):
            prev_output_tokens, state = prev_output_tokens[:, -1:], cached["state"]

        inputs = self.from_input(self.dropout(self.embed_tokens(prev_output_tokens)).transpose(0, 1))
        compute_context, project_state = (
            memory.make_context_function(),
            make_recurrent_linear(self.from_state.weight, self.from_state.bias),
        )
        if self.attention_score is None:
            weights = compute_uniform_weights(memory.is_token)
            inputs = inputs + compute_context(weights)
        states, attention = [], []
        for from_input, is_token in zip(inputs, prev_output_tokens.t() != self.dictionary.pad(), strict=True):
            query, from_state = apply_to_tokens(project_state, state, is_token).split(
                [self.encoder_output_sizes.keys, self.encoder_output_sizes.values], dim=1
            )
            if self.attention_score is not None:
                weights = memory.compute_attention(query, self.attention_score)
                from_input = from_input + compute_context(weights)
            state = self.cell.apply_masked_step(from_input, from_state, state, is_token)
            states.append(state)
            attention.append(weights)

        self.set_incremental_state(incremental_state, "recurrent", {"state": state})
        return self.dropout(torch.stack(states, dim=1)), {"attn": [torch.stack(attention, dim=1)]}

    def output_layer(self, features: Tensor, **unused: object) -> Tensor:
        return self.output_projection(features)

    def reorder_incremental_state(self, incremental_state: Any, new_order: Tensor) -> None:
        if cached := self.get_incremental_state(incremental_state, "recurrent"):
            cached["state"] = cached["state"].index_select(0, new_order)

"""The batch formats of the accelerated step: packed tokens for Transformers, bucketed shapes for RNNsearch.

`create_inputs` runs for every batch. `create_batch` is part of the captured graph, and reads no value on the
host if the shapes are static.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fairseq_advreg.adversary.perturbation import EmbeddingOutput
from fairseq_advreg.models.pretrained_transformer import PretrainedEmbedding
from fairseq_advreg.ops.attention import KeyRanges, SentenceGrid
from fairseq_advreg.ops.packing import PackedTokens, count_cpu_rows, round_up, round_up_to_bucket
from fairseq_advreg.steps.batch import Batch, EmbeddingPerturbation, Sample, TokenSelector
from fairseq_advreg.steps.general import create_padded_batch
from fairseq_advreg.steps.packed_transformer import apply_linear, run_decoder, run_encoder

ROW_MULTIPLE = 64


@dataclass(frozen=True, kw_only=True)
class PackedFormat:
    """Each side's tokens end to end."""

    name: ClassVar[str] = "packed step"
    selector: TokenSelector
    is_static: bool
    token_limit: int | None = None  # --max-tokens, if it alone determines the batch size
    uses_autocast: bool = False

    def create_inputs(self, model: Any, sample: Sample) -> dict[str, Any]:
        source, target = sample["net_input"]["src_tokens"], sample["target"]
        grids = {
            "source": source,
            "decoder_input": sample["net_input"]["prev_output_tokens"],
            "target": target,
        }
        inputs: dict[str, Any] = {name: tokens.flatten() for name, tokens in grids.items()}
        if isinstance(embedding := model.encoder.embed_tokens, PretrainedEmbedding):
            inputs["features"] = embedding.get_features(source).flatten(0, 1)
        inputs["sentence_ids"], widths = sample["id"], [source.size(1), target.size(1)]
        if not self.is_static:
            return inputs | {"widths": widths}
        capacity, fill_values = self._get_capacity(len(source) * max(widths)), {"sentence_ids": -1}
        return {
            name: _pad_rows(values, capacity, fill_values.get(name, self.selector.padding_index))
            for name, values in inputs.items()
        } | {"widths": [source.new_full((), width) for width in widths]}

    def _get_capacity(self, padded_token_count: int) -> int:
        if self.token_limit and padded_token_count <= self.token_limit:
            return round_up(self.token_limit, ROW_MULTIPLE)
        return round_up_to_bucket(padded_token_count, buckets_per_octave=2, minimum_step=4 * ROW_MULTIPLE)

    def create_batch(self, model: Any, inputs: dict[str, Any]) -> Batch:
        (source_width, target_width), sentence_ids = inputs["widths"], inputs["sentence_ids"]
        row_count = len(sentence_ids) if self.is_static else None
        source = self._pack_input(inputs["source"], source_width)
        decoder_input = self._pack_input(inputs["decoder_input"], target_width)
        target = self.selector.pack_target(inputs["target"], target_width, row_count)
        scored_rows = torch.searchsorted(decoder_input.grid_index, target.grid_index)
        scored_rows.clamp_max_(len(decoder_input.tokens) - 1)

        create_mask = KeyRanges.create if self.is_static else SentenceGrid.create
        encoder, decoder = model.encoder, model.decoder
        encoder_heads, decoder_heads = (stack.layers[0].self_attn.num_heads for stack in (encoder, decoder))
        source_mask = create_mask(source, source, encoder_heads, is_causal=False)
        self_mask = create_mask(decoder_input, decoder_input, decoder_heads, is_causal=True)
        cross_mask = create_mask(decoder_input, source, decoder_heads, is_causal=False)
        features = inputs["features"].index_select(0, source.grid_index) if "features" in inputs else None

        def compute_logits(perturbation: EmbeddingPerturbation) -> Tensor:
            def perturb(side: str, vectors: Tensor, packed: PackedTokens) -> Tensor:
                if side not in perturbation.sides:
                    return vectors
                lookup = EmbeddingOutput(
                    vectors=vectors.detach(),
                    is_token=packed.is_token,
                    sentence_index=packed.sentence_index,
                    positions=packed.positions,
                    sentence_count=len(sentence_ids),
                )
                return perturbation.apply(side, vectors, lookup)

            x = (
                encoder.embed_tokens(source.tokens)
                if features is None
                else encoder.embed_tokens.project(features)
            )
            memory = run_encoder(encoder, perturb("enc", x, source), source.positions, source_mask)
            y = perturb("dec", decoder.embed_tokens(decoder_input.tokens), decoder_input)
            y = run_decoder(decoder, y, decoder_input.positions, memory, self_mask, cross_mask)
            return apply_linear(decoder.output_projection, y.index_select(0, scored_rows))

        return Batch(
            sentence_ids=sentence_ids,
            target=target,
            pack_source=lambda: self.selector.pack_input(inputs["source"], source_width, row_count),
            compute_logits=compute_logits,
            row_count=row_count,
        )

    def _pack_input(self, tokens: Tensor, width: int | Tensor) -> PackedTokens:
        if self.is_static:
            return self.selector.pack_input(tokens, width, len(tokens))
        row_count = count_cpu_rows(tokens != self.selector.padding_index, ROW_MULTIPLE, self.uses_autocast)
        return self.selector.pack_input(tokens, width, row_count)


@dataclass(frozen=True, kw_only=True)
class BucketedFormat:
    """Both sides padded to one bucketed (batch, time) shape, for a model that ignores padding anywhere."""

    name: ClassVar[str] = "bucketed step"
    selector: TokenSelector

    def create_inputs(self, model: Any, sample: Sample) -> dict[str, Any]:
        source, target, padding_index = (
            sample["net_input"]["src_tokens"],
            sample["target"],
            self.selector.padding_index,
        )
        batch_size = round_up_to_bucket(len(source), buckets_per_octave=2, minimum_step=8)
        length = round_up_to_bucket(max(source.size(1), target.size(1)), buckets_per_octave=4, minimum_step=2)

        def pad(tokens: Tensor) -> Tensor:
            amounts = 0, length - tokens.size(1), 0, batch_size - len(tokens)
            return nn.functional.pad(tokens, amounts, value=padding_index)

        net_input = {name: pad(sample["net_input"][name]) for name in ("src_tokens", "prev_output_tokens")}
        net_input["src_tokens"][len(source) :, 0] = model.encoder.dictionary.eos()  # attention needs one key
        net_input["src_lengths"] = _pad_rows(sample["net_input"]["src_lengths"], batch_size, 1)
        return {"id": _pad_rows(sample["id"], batch_size, -1), "net_input": net_input, "target": pad(target)}

    def create_batch(self, model: Any, inputs: Any) -> Batch:
        return create_padded_batch(model, inputs, self.selector, row_count=inputs["target"].numel())


def _pad_rows(values: Tensor, row_count: int, fill_value: int) -> Tensor:
    amounts = [0] * (2 * values.dim() - 1) + [row_count - len(values)]
    return nn.functional.pad(values, amounts, value=fill_value)


BatchFormat = PackedFormat | BucketedFormat

"""Conversion of a fairseq Transformer to CTranslate2, verified against the original."""

import shutil
from pathlib import Path
from typing import Any

import torch
from ctranslate2.converters import Converter
from ctranslate2.converters import fairseq as fairseq_converter
from ctranslate2.specs import Activation, TransformerSpec
from fairseq.models.transformer import TransformerModel, TransformerModelBase

from fairseq_advreg_tools.errors import CheckpointError
from fairseq_advreg_tools.translation.ctranslate2_engine import CTranslate2Engine
from fairseq_advreg_tools.translation.fairseq_engine import FairseqEngine

_ACTIVATIONS = {
    "relu": Activation.RELU,
    "gelu": Activation.GELU,
    "gelu_fast": Activation.GELUTanh,
    "gelu_accurate": Activation.GELUTanh,
    "swish": Activation.SWISH,
}
_PROBE_LENGTH, _MAX_LOG_PROBABILITY_ERROR = 12, 2e-3


def convert_model(engine: FairseqEngine, output_directory: Path) -> str | None:
    """Write the CTranslate2 model and return None, or write nothing and return why it is unsupported."""
    if type(engine.model) not in (TransformerModel, TransformerModelBase):
        return f"CTranslate2 does not run {type(engine.model).__name__}"
    try:
        _LoadedModelConverter(engine).convert(str(output_directory))
        error = _compute_max_error(engine, CTranslate2Engine(output_directory, quantize=False))
        reason = (
            None if error <= _MAX_LOG_PROBABILITY_ERROR else f"its log-probabilities differ by {error:.3g}"
        )
    except (AttributeError, KeyError, ValueError, RuntimeError, CheckpointError) as cause:
        reason = f"{type(cause).__name__}: {cause}"
    if reason is None:
        return None
    shutil.rmtree(output_directory, ignore_errors=True)
    return f"CTranslate2 does not reproduce this Transformer's options ({reason})"


class _LoadedModelConverter(Converter):
    """CTranslate2's own `FairseqConverter` loads the checkpoint itself, and cannot read a hydra config."""

    def __init__(self, engine: FairseqEngine) -> None:
        self._model, self._task = engine.model, engine.task

    @torch.no_grad()
    def _load(self) -> Any:
        encoder, decoder = self._model.encoder, self._model.decoder
        if encoder.cfg.encoder.attention_heads != decoder.cfg.decoder.attention_heads:
            raise ValueError("the encoder and the decoder have different numbers of heads")
        spec = TransformerSpec.from_config(
            (len(encoder.layers), len(decoder.layers)),
            encoder.cfg.encoder.attention_heads,
            pre_norm=encoder.cfg.encoder.normalize_before,
            activation=_ACTIVATIONS[str(encoder.cfg.activation_fn)],
            layernorm_embedding=encoder.layernorm_embedding is not None,
        )
        fairseq_converter.set_transformer_encoder(spec.encoder, encoder)
        fairseq_converter.set_transformer_decoder(spec.decoder, decoder)
        spec.register_source_vocabulary(self._task.source_dictionary.symbols)
        spec.register_target_vocabulary(self._task.target_dictionary.symbols)
        spec.config.decoder_start_token = spec.config.eos_token
        spec.config.add_source_eos = True
        return spec


@torch.no_grad()
def _compute_max_error(original: FairseqEngine, converted: CTranslate2Engine) -> float:
    """Compare the log-probabilities of one target. An option that the converter ignores changes them."""
    source_dictionary, target_dictionary = original.task.source_dictionary, original.task.target_dictionary
    length = min(_PROBE_LENGTH, *original.get_max_lengths())
    source, target = (
        dictionary.symbols[dictionary.nspecial :][:length]
        for dictionary in (source_dictionary, target_dictionary)
    )
    indices = torch.tensor([[*map(target_dictionary.index, target), target_dictionary.eos()]])
    inputs = original.encode_sources([source])["net_input"]
    logits = original.model(inputs["src_tokens"], inputs["src_lengths"], indices.roll(1, dims=1))[0]
    expected = logits.log_softmax(-1).gather(-1, indices[..., None]).flatten()
    (result,) = converted.translator.score_batch([source], [target])
    return float((torch.tensor(result.log_probs) - expected).abs().max())

"""Decide whether the accelerated step supports a model. Each function returns None or the reason why not."""

from typing import Any

import torch
from fairseq.distributed import LegacyDistributedDataParallel, ModuleProxyWrapper
from fairseq.models.transformer import (
    TransformerDecoder,
    TransformerDecoderBase,
    TransformerEncoder,
    TransformerEncoderBase,
    TransformerModel,
    TransformerModelBase,
)
from fairseq.modules import (
    FairseqDropout,
    LayerDropModuleList,
    LayerNorm,
    LearnedPositionalEmbedding,
    MultiheadAttention,
    SinusoidalPositionalEmbedding,
)
from fairseq.modules.transformer_layer import TransformerDecoderLayerBase, TransformerEncoderLayerBase
from torch import nn

from fairseq_advreg.acceleration.convert import REPLACEMENTS
from fairseq_advreg.models.pretrained_transformer import PretrainedEmbedding, PretrainedTransformerModel
from fairseq_advreg.models.rnnsearch import RecurrentEncoder, RNNsearchModel

# Classes match exactly, since a subclass may override the forward pass.
PACKED_MODELS = (TransformerModel, TransformerModelBase, PretrainedTransformerModel)
PACKED_MODULES = {
    *PACKED_MODELS,
    *(TransformerEncoder, TransformerEncoderBase, TransformerEncoderLayerBase),
    *(TransformerDecoder, TransformerDecoderBase, TransformerDecoderLayerBase),
    *(MultiheadAttention, LearnedPositionalEmbedding, SinusoidalPositionalEmbedding, PretrainedEmbedding),
    *(nn.ModuleList, nn.Embedding, nn.LayerNorm, nn.Linear, FairseqDropout),
    *(REPLACEMENTS[nn.Linear], REPLACEMENTS[FairseqDropout]),
}
# Attributes that are truthy on some module only under an option that the packed forward pass lacks.
UNSUPPORTED_OPTIONS = {
    "precheckpoint_forward": "--checkpoint-activations",
    "cross_self_attention": "--cross-self-attention",
    "attn_ln": "--scale-attn",
    "c_attn": "--scale-heads",
    "ffn_layernorm": "--scale-fc",
    "w_resid": "--scale-resids",
    "use_xformers": "xFormers attention",
}


def unwrap_model(model: Any) -> tuple[Any, Any]:
    """Return the model inside a supported data-parallel wrapper, and that wrapper's process group or None."""
    wrappers = nn.parallel.DistributedDataParallel, LegacyDistributedDataParallel
    if type(model) is ModuleProxyWrapper and type(model.module) in wrappers:
        return model.module.module, model.module.process_group
    return model, None


def get_unsupported_model_reason(model: Any, uses_graphs: bool) -> str | None:
    if type(model) is RNNsearchModel:
        if type(model.encoder) is not RecurrentEncoder:
            return "RNNsearch with --lac-pretrained-encoder cannot be captured"
        if not uses_graphs:
            return "RNNsearch has an accelerated step only with CUDA graphs"
    elif type(model) not in PACKED_MODELS:
        return f"{type(model).__name__} is neither a stock Transformer nor RNNsearch"
    elif reason := _get_unsupported_transformer_reason(model):
        return reason
    if any(module._forward_hooks or module._forward_pre_hooks for _, module in _list_modules(model)):
        return "the model has forward hooks"
    dtypes_and_devices = {
        (parameter.dtype, parameter.device) for parameter in model.parameters() if parameter.requires_grad
    }
    return None if len(dtypes_and_devices) == 1 else "the trainable parameters differ in dtype or device"


def _list_modules(model: nn.Module) -> list[tuple[str, nn.Module]]:
    """Omit a pretrained network, which every step calls as it is."""
    return [item for item in model.named_modules() if not item[0].startswith("encoder.embed_tokens.network")]


def _get_unsupported_transformer_reason(model: Any) -> str | None:
    if not (len(model.encoder.layers) and len(model.decoder.layers)):
        return "the encoder or the decoder has no layers"
    apex_norm = type(LayerNorm(1))  # nn.LayerNorm, unless apex is installed
    for name, module in _list_modules(model):
        if isinstance(module, LayerDropModuleList):
            return "the packed step does not support layerdrop"
        if type(module) not in PACKED_MODULES | {apex_norm}:
            return f"the packed step does not support {type(module).__name__} ({name})"
        for attribute, option in UNSUPPORTED_OPTIONS.items():
            if (value := getattr(module, attribute, None)) is not None and value is not False:
                return f"the packed step does not support {option}"
    if any(layer.encoder_attn is None for layer in model.decoder.layers):
        return "the packed step does not support --no-cross-attention"
    return None


def get_unsupported_gpu_reason(parameter: nn.Parameter, mode: str) -> str | None:
    """`mode` is the value of --adv-cuda-graphs."""
    if mode != "on":  # "auto" selects only steps whose tests have passed on a GPU
        return "the compiled step needs --adv-cuda-graphs on"
    return "the GPU kernels do not support float64" if parameter.dtype == torch.float64 else None

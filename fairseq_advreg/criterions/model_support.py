"""Reject the models on which a perturbed embedding lookup would give a wrong objective."""

from fairseq.distributed import FullyShardedDataParallel
from fairseq.models import BaseFairseqModel
from fairseq.models.nat import FairseqNATModel
from fairseq.modules.quant_noise import quant_noise
from fairseq.modules.quantization.scalar.modules import IntEmbedding
from torch import nn

from fairseq_advreg.errors import UnsupportedModelError
from fairseq_advreg.models.pretrained_transformer import PretrainedEmbedding


def check_model(model: BaseFairseqModel) -> None:
    if reason := _get_unsupported_reason(model):
        raise UnsupportedModelError(f"the adversarial criterions do not support {reason}")


def _get_unsupported_reason(model: BaseFairseqModel) -> str | None:
    if isinstance(model, FullyShardedDataParallel):
        return "--ddp-backend fully_sharded: its sharded weights cannot be frozen for the probe"
    if isinstance(model, FairseqNATModel):
        return "non-autoregressive models: they do not predict the target from its prefix"
    for part in ("encoder", "decoder"):
        table = getattr(getattr(model, part, None), "embed_tokens", None)
        if isinstance(table, IntEmbedding):
            return "--quant-noise-scalar: every pass would use different weights"
        if not isinstance(table, nn.Embedding | PretrainedEmbedding) or table.padding_idx is None:
            return (
                f"{type(model).__name__}: its {part}.embed_tokens is not an nn.Embedding with a padding_idx"
            )
    if getattr(model.decoder, "adaptive_softmax", None) is not None:
        return "adaptive softmax (--adaptive-softmax-cutoff): the decoder returns features, not logits"
    hooks = (hook for module in model.modules() for hook in module._forward_pre_hooks.values())
    if any(getattr(hook, "__module__", None) == quant_noise.__module__ for hook in hooks):
        return "--quant-noise-pq: it rewrites the weights at every forward pass"
    return None

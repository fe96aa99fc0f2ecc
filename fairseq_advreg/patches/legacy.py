"""Patches that only the official release, fairseq 0.12.2, needs."""

from collections.abc import Callable
from typing import Any

from fairseq.modules.transformer_layer import TransformerEncoderLayerBase

from fairseq_advreg.patches.registry import create_wrapper_patch


def _initialize_layer(
    original: Callable, layer: TransformerEncoderLayerBase, *args: Any, **kwargs: Any
) -> None:
    """Disable the fused inference path, which raises "Mask Type should be defined" on a padded batch."""
    original(layer, *args, **kwargs)
    if hasattr(layer, "can_use_fastpath"):
        layer.can_use_fastpath = False


PATCHES = (
    create_wrapper_patch(
        "Disable the Transformer encoder's fused inference path",
        "0.12.2",
        (TransformerEncoderLayerBase, "__init__", _initialize_layer),
    ),
)

"""A pretrained BERT, ALBERT or XLM-R backbone, loaded from its own files or described by a checkpoint."""

import hashlib
import json
import logging
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from fairseq.data import Dictionary
from omegaconf import DictConfig
from torch import Tensor, nn

from fairseq_advreg.checkpoint import load_checkpoint_file
from fairseq_advreg.config import convert_to_dict
from fairseq_advreg.errors import UnsupportedModelError
from fairseq_advreg_tools.errors import PretrainedModelError
from fairseq_advreg_tools.text.pretrained_tokenizer import (
    check_model_type,
    get_symbol_ids,
    import_transformers,
    load_pretrained,
    load_tokenizer,
)

if TYPE_CHECKING:
    from transformers import PreTrainedModel

logger = logging.getLogger(__name__)


def load_backbone(
    name: str, description: str | None, dictionary: Dictionary, layer_count: int | None = None
) -> tuple["PreTrainedModel", Tensor, str]:
    """Return the backbone without its token embeddings, those embeddings, and its JSON description.

    The embeddings are in the order of `dictionary`, with [CLS] for `<s>` and [SEP] for `</s>`.

    Args:
        description: From a checkpoint. If given, no file is read, and the checkpoint must supply the weights.
        layer_count: The maximum number of layers.
    """
    try:
        if description:
            backbone, embeddings = _build_uninitialized_backbone(json.loads(description), dictionary)
        else:
            backbone, embeddings = _load_pretrained_backbone(name, dictionary, layer_count)
            config, checksum = backbone.config.to_dict(), _hash_symbols(dictionary.symbols)
            description = json.dumps({"name": name, "config": config, "symbols": checksum})
    except PretrainedModelError as error:
        raise UnsupportedModelError(str(error)) from None
    backbone.set_input_embeddings(None)
    return backbone, embeddings, description


def compute_hidden_states(
    backbone: "PreTrainedModel", cls_embedding: Tensor, token_embeddings: Tensor, is_token: Tensor
) -> list[Tensor]:
    """Run the backbone and return the hidden states of every layer, without the [CLS] position.

    Args:
        cls_embedding: Shape (dim,). Prepended to each sentence.
        token_embeddings: Shape (batch, source_length, dim).
        is_token: Shape (batch, source_length). False at padding.
    """
    attention_mask = nn.functional.pad(is_token, (1, 0), value=True)
    output = backbone(
        inputs_embeds=torch.cat(
            [cls_embedding.expand(len(token_embeddings), 1, -1), token_embeddings], dim=1
        ),
        attention_mask=attention_mask,
        # Positions are absolute, so they must not count the padding between [CLS] and the tokens.
        position_ids=attention_mask.cumsum(dim=1) - 1 + _get_first_position(backbone),
        output_hidden_states=True,
        return_dict=True,
    )
    return [states[:, 1:] for states in output.hidden_states]


def get_max_source_length(backbone: "PreTrainedModel") -> int:
    return backbone.config.max_position_embeddings - _get_first_position(backbone) - 1  # one is for [CLS]


def find_saved_description(cfg: Namespace | DictConfig) -> str | None:
    """Return the description in the checkpoint that fairseq-train will load after it has built the model."""
    restore_file = cfg.restore_file.replace(".pt", f"{cfg.checkpoint_suffix or ''}.pt")
    candidates = [restore_file]
    if cfg.restore_file == "checkpoint_last.pt":
        last = Path(cfg.save_dir, restore_file)
        candidates = [last, getattr(cfg, "continue_once", None), cfg.finetune_from_model]
    for path in candidates:
        if path and Path(path).is_file():
            saved = load_checkpoint_file(path).get("cfg") or {}
            return convert_to_dict(saved.get("model")).get("lac_encoder_description")
    return None


def _get_first_position(backbone: "PreTrainedModel") -> int:
    return backbone.config.pad_token_id + 1 if backbone.config.model_type == "xlm-roberta" else 0


def _load_pretrained_backbone(
    name: str, dictionary: Dictionary, layer_count: int | None
) -> tuple[Any, Tensor]:
    ids = get_symbol_ids(load_tokenizer(name))
    _check_dictionary(dictionary, _hash_symbols(list(ids)), name)
    config = load_pretrained("AutoConfig", name)
    config.num_hidden_layers = min(config.num_hidden_layers, layer_count or config.num_hidden_layers)
    backbone, loading_info = load_pretrained(
        "AutoModel",
        name,
        config=config,
        add_pooling_layer=False,
        dtype=torch.float32,
        output_loading_info=True,
    )
    if missing := loading_info["missing_keys"]:
        raise PretrainedModelError(f"{name} lacks {len(missing)} of its weights, such as {min(missing)}")
    embeddings = backbone.get_input_embeddings().weight.detach()
    if max(ids.values()) >= len(embeddings):
        raise PretrainedModelError(
            f"the tokenizer of {name} has more tokens than its {len(embeddings)} embeddings"
        )
    return backbone, embeddings[list(ids.values())]


def _build_uninitialized_backbone(description: dict[str, Any], dictionary: Dictionary) -> tuple[Any, Tensor]:
    _check_dictionary(dictionary, description["symbols"], description["name"])
    logger.info("the encoder is the checkpoint's, which began as %s", description["name"])
    transformers = import_transformers()
    # A checkpoint must not select code: transformers would download an "implementation" that names a kernel.
    settings = {key: value for key, value in description["config"].items() if "_implementation" not in key}
    check_model_type(settings.get("model_type"), description["name"])
    config = transformers.AutoConfig.for_model(**settings)
    backbone = transformers.AutoModel.from_config(config, add_pooling_layer=False, trust_remote_code=False)
    # NaN, so that a caller that never loads the checkpoint cannot mistake these for pretrained weights.
    return backbone, torch.full((len(dictionary), backbone.get_input_embeddings().embedding_dim), torch.nan)


def _check_dictionary(dictionary: Dictionary, expected_checksum: str, name: str) -> None:
    if _hash_symbols(dictionary.symbols) != expected_checksum:
        raise PretrainedModelError(
            f"the source dictionary is not the vocabulary of {name}: "
            f"prepare the data with --source-tokenizer {name}"
        )


def _hash_symbols(symbols: list[str]) -> str:
    return hashlib.sha256("\n".join(symbols).encode()).hexdigest()

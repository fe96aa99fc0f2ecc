"""Initialize a generator or a critic from a parent language's checkpoint, matching embeddings by token."""

import logging
import re
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from torch import Tensor, nn

from fairseq_advreg.checkpoint import Entry, Vocabularies, get_entry, load_checkpoint_file
from fairseq_advreg.config import convert_to_dict
from fairseq_advreg.errors import InvalidCheckpointError
from fairseq_advreg.models.critic import Critic
from fairseq_advreg_tools.errors import format_flag

logger = logging.getLogger(__name__)

# The parameters, or their modules, that have a row for each token.
VOCABULARY_SIDE_BY_PARAMETER = {
    "encoder.embed_tokens": "source",
    "encoder.embed_tokens.pieces": "source",
    "decoder.embed_tokens": "target",
    "decoder.output_projection": "target",
    "decoder.embed_out": "target",
    "decoder.fc_out": "target",
    "decoder.fc3": "target",
    "embed_source": "source",
    "embed_target": "target",
}
# Suffixes of the options that change what weights mean, but not their shapes.
SHAPE_INDEPENDENT_OPTIONS = (
    "attention_heads",
    "activation_fn",
    "normalize_before",
    "_all_embeddings",
    "_output_embed",
)


def transfer_generator(
    path: str, model: nn.Module, cfg: Namespace | DictConfig, vocabularies: Vocabularies
) -> None:
    origin = f"--lac-transfer-generator {path}"
    checkpoint, entry = _load_parent(path, origin)
    parent_options, options = convert_to_dict(checkpoint["cfg"]["model"]), convert_to_dict(cfg)
    for name in sorted(parent_options.keys() & options.keys()):
        if name.endswith(SHAPE_INDEPENDENT_OPTIONS) and str(parent_options[name]) != str(options[name]):
            difference = f"{format_flag(name)} {parent_options[name]}, but this run has {options[name]}"
            raise InvalidCheckpointError(f"{origin} has {difference}")
    _copy_weights(checkpoint["model"], entry["words"], model, vocabularies, origin)


def transfer_critic(path: str, critic: Critic, vocabularies: Vocabularies) -> None:
    origin = f"--lac-transfer-critic {path}"
    _, entry = _load_parent(path, origin)
    if "critic" not in entry:
        raise InvalidCheckpointError(
            f"{origin} holds no critic: it was not trained with --criterion wgan_gp_critic"
        )
    check_critic_config(entry["critic"]["shape"], critic, origin)
    _copy_weights(entry["critic"]["weights"], entry["words"], critic, vocabularies, origin)


def check_critic_config(saved: dict[str, Any], critic: Critic, origin: str) -> None:
    for name, value in asdict(critic.config).items():
        if saved[name] != value:
            raise InvalidCheckpointError(
                f"{origin} has --critic-{name} {saved[name]}, but this run has {value}"
            )


def _load_parent(path: str, origin: str) -> tuple[dict[str, Any], Entry]:
    if not Path(path).is_file():
        raise InvalidCheckpointError(f"{origin}: no such file")
    checkpoint = load_checkpoint_file(path)
    entry = get_entry(checkpoint.get("extra_state", {}))
    if "words" not in entry:
        raise InvalidCheckpointError(
            f"{origin} stores no vocabulary: train it for one more update with --user-dir"
        )
    return checkpoint, entry


def _copy_weights(
    parent: dict[str, Tensor],
    parent_vocabularies: Vocabularies,
    module: nn.Module,
    vocabularies: Vocabularies,
    origin: str,
) -> None:
    weights = module.state_dict()
    if unshared := sorted(parent.keys() ^ weights.keys()):
        owner = "the parent" if unshared[0] in parent else "this run"
        raise InvalidCheckpointError(f"{origin} has another architecture: only {owner} has {unshared[0]}")
    sides = {
        name: VOCABULARY_SIDE_BY_PARAMETER.get(re.sub(r"\.(weight(_[gv])?|bias)$", "", name))
        for name in weights
    }
    for name, value in weights.items():
        first_dim = 1 if sides[name] else 0
        if parent[name].shape[first_dim:] != value.shape[first_dim:]:
            shapes = f"{tuple(parent[name].shape)} in the parent and {tuple(value.shape)} in this run"
            raise InvalidCheckpointError(f"{origin} has other sizes: {name} is {shapes}")

    matches = {
        side: _match_tokens(parent_vocabularies[side], tokens) for side, tokens in vocabularies.items()
    }
    for name, value in weights.items():
        if side := sides[name]:
            indices, parent_indices = matches[side]
            value[indices] = parent[name][parent_indices].to(value)
        else:
            value.copy_(parent[name])
    for side, (indices, _) in matches.items():
        logger.info(
            "%s: copied the rows of %d of %d %s tokens", origin, len(indices), len(vocabularies[side]), side
        )


def _match_tokens(parent_tokens: list[str], tokens: list[str]) -> tuple[list[int], list[int]]:
    """Return the indices of the shared tokens in `tokens` and in `parent_tokens`."""
    parent_index = {token: index for index, token in enumerate(parent_tokens)}
    indices = [index for index, token in enumerate(tokens) if token in parent_index]
    return indices, [parent_index[tokens[index]] for index in indices]

"""`--arch pretrained_transformer`: a stock Transformer whose source embeddings a frozen network computes."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

import torch
from fairseq.data import Dictionary
from fairseq.models import register_model, register_model_architecture
from fairseq.models.transformer import TransformerModel, base_architecture
from fairseq.tasks import FairseqTask
from torch import Tensor, nn

from fairseq_advreg.acceleration.dropout import BulkDropout
from fairseq_advreg.config import check_minimum
from fairseq_advreg.errors import InvalidConfigError
from fairseq_advreg.models.pretrained_backbone import (
    compute_hidden_states,
    find_saved_description,
    get_max_source_length,
    load_backbone,
)
from fairseq_advreg.models.state_cache import StateCache

if TYPE_CHECKING:
    from transformers import PreTrainedModel

DEFAULT_NETWORK, DEFAULT_LAYERS = "FacebookAI/xlm-roberta-base", 8
FEATURE_DROPOUT = 0.1
SAMPLE_SHAPE = (64, 12)  # sentences and tokens, for the features' mean and deviation


class PretrainedEmbedding(nn.Module):
    """A learned projection of each token's first and last state in the frozen network.

    The first state identifies the token. The last encodes its context, similarly in all languages.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self, network: "PreTrainedModel", embeddings: Tensor, dictionary: Dictionary, embedding_dim: int
    ) -> None:
        super().__init__()
        self.embedding_dim, self.padding_idx, self.cls_index = (
            embedding_dim,
            dictionary.pad(),
            dictionary.bos(),
        )
        self.network = network.requires_grad_(False).eval()
        self.pieces = nn.Embedding.from_pretrained(embeddings)
        width = 2 * network.config.hidden_size
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))
        self.dropout = BulkDropout(FEATURE_DROPOUT)
        self.projection = nn.Linear(width, embedding_dim, bias=False)
        nn.init.normal_(self.projection.weight, std=width**-0.5)
        self._cache = StateCache()

    def standardize(self) -> None:
        """Estimate the mean and deviation on random tokens: a few channels are large for any input."""
        generator = torch.Generator().manual_seed(1)
        tokens = torch.randint(4, self.pieces.num_embeddings, SAMPLE_SHAPE, generator=generator)
        self.deviation, self.mean = torch.std_mean(self.compute_features(tokens), dim=(0, 1))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.project(self.get_features(tokens))

    def get_features(self, tokens: Tensor) -> Tensor:
        """Return the frozen network's states (batch, source, width), from the cache if possible."""
        # fp16 saves memory. It is also used when the cache is full, so that caching changes no result.
        precision = torch.half if self.training else self.mean.dtype
        return self._cache.get_or_compute(
            tokens, self.training, lambda: self.compute_features(tokens).to(precision)
        )

    def project(self, features: Tensor) -> Tensor:
        # The encoder multiplies embeddings by the square root of their dimension.
        return self.projection(self.dropout(features.to(self.mean.dtype))) * self.embedding_dim**-0.5

    def compute_features(self, tokens: Tensor) -> Tensor:
        with torch.no_grad():
            cls_embedding, is_token = self.pieces.weight[self.cls_index], tokens != self.padding_idx
            states = compute_hidden_states(self.network, cls_embedding, self.pieces(tokens), is_token)
            return (torch.cat([states[-1], states[0]], dim=2) - self.mean) / self.deviation

    def train(self, mode: bool = True) -> "PretrainedEmbedding":
        self.training = self.dropout.training = mode  # the network stays in evaluation mode
        return self


def validate_pretrained_transformer_config(args: Namespace) -> None:
    check_minimum(args, 1, "lac_pretrained_layers")
    if args.share_all_embeddings:
        raise InvalidConfigError(
            "--share-all-embeddings is unsupported; use --share-decoder-input-output-embed"
        )


@register_model("pretrained_transformer")
class PretrainedTransformerModel(TransformerModel):
    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        add = parser.add_argument
        add("--lac-pretrained-encoder", help=f"name or directory of the network (default: {DEFAULT_NETWORK})")
        add(
            "--lac-pretrained-layers",
            type=int,
            help=f"maximum number of its layers (default: {DEFAULT_LAYERS})",
        )

    @classmethod
    def hub_models(cls) -> dict[str, Any]:
        return {}

    @classmethod
    def build_model(cls, args: Namespace, task: FairseqTask) -> "PretrainedTransformerModel":
        pretrained_transformer(args)
        validate_pretrained_transformer_config(args)
        # These arguments are the whole command line, and checkpoints hold them.
        saved = getattr(args, "lac_encoder_description", None) or find_saved_description(args)
        network, embeddings, args.lac_encoder_description = load_backbone(
            args.lac_pretrained_encoder, saved, task.source_dictionary, args.lac_pretrained_layers
        )
        embedding = PretrainedEmbedding(network, embeddings, task.source_dictionary, args.encoder_embed_dim)
        if not saved:
            embedding.standardize()

        model = super().build_model(args, task)
        model.encoder.embed_tokens = embedding
        model.encoder.max_source_positions = min(
            model.encoder.max_source_positions, get_max_source_length(network)
        )
        return model


@register_model_architecture("pretrained_transformer", "pretrained_transformer")
def pretrained_transformer(args: Namespace) -> None:
    vars(args).setdefault("lac_pretrained_encoder", DEFAULT_NETWORK)
    vars(args).setdefault("lac_pretrained_layers", DEFAULT_LAYERS)
    base_architecture(args)

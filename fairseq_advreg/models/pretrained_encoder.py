"""`--arch rnnsearch --lac-pretrained-encoder`: a pretrained network in place of the recurrent encoder."""

from typing import TYPE_CHECKING, Any

from fairseq.data import Dictionary
from omegaconf import DictConfig
from torch import Tensor, nn

from fairseq_advreg.acceleration.dropout import BulkDropout
from fairseq_advreg.models.attention import AnnotatingEncoder, EncoderOutputSizes
from fairseq_advreg.models.pretrained_backbone import (
    compute_hidden_states,
    find_saved_description,
    get_max_source_length,
    load_backbone,
)
from fairseq_advreg.models.state_cache import StateCache

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class PretrainedEncoder(AnnotatingEncoder):
    """Annotates each token with the last layer's state over `[CLS] tokens [SEP]`."""

    def __init__(
        self,
        network: "PreTrainedModel",
        embeddings: Tensor,
        dictionary: Dictionary,
        sizes: EncoderOutputSizes,
        cfg: DictConfig,
    ) -> None:
        super().__init__(dictionary, network.config.hidden_size, sizes)
        self.frozen = cfg.lac_freeze_encoder
        self.embed_tokens = nn.Embedding.from_pretrained(
            embeddings, self.frozen, padding_idx=dictionary.pad()
        )
        # Unlike no_grad, this still lets a perturbation of the embeddings have its gradient.
        self.network = network.requires_grad_(not self.frozen)
        self.dropout = BulkDropout(cfg.dropout)
        self._cache = StateCache()
        self.train()

    def annotate(self, src_tokens: Tensor, is_token: Tensor) -> Tensor:
        table, vectors = self.embed_tokens.weight, self.embed_tokens(src_tokens)

        def compute_states() -> Tensor:
            return compute_hidden_states(self.network, table[self.dictionary.bos()], vectors, is_token)[-1]

        # A criterion's hook may have perturbed the vectors, or may need their gradient.
        if not self.frozen or vectors.requires_grad or not vectors.equal(table[src_tokens]):
            return self.dropout(compute_states())
        return self.dropout(self._cache.get_or_compute(src_tokens, self.training, compute_states))

    def train(self, mode: bool = True) -> "PretrainedEncoder":
        super().train(mode)
        self.network.train(mode and not self.frozen)
        return self

    def max_positions(self) -> int:
        return get_max_source_length(self.network)


def build_pretrained_encoder(
    cfg: DictConfig, dictionary: Dictionary, sizes: EncoderOutputSizes
) -> PretrainedEncoder:
    """Build the encoder from the model's own files for a new run, and otherwise from the checkpoint."""
    # fairseq hands a model a copy of its config; checkpoints hold the original, which is in the parent.
    run: Any = cfg._get_parent() if isinstance(cfg, DictConfig) else None
    saved = cfg.lac_encoder_description or (run and find_saved_description(run.checkpoint))
    network, embeddings, description = load_backbone(cfg.lac_pretrained_encoder, saved, dictionary)
    if run:
        run.model.lac_encoder_description = description
    return PretrainedEncoder(network, embeddings, dictionary, sizes, cfg)

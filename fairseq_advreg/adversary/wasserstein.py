"""The WGAN-GP losses of Sun et al. (2021), for sequences of distributions over tokens.

    critic:     D(u, fake) - D(u, real) + lambda (|grad D(u, mix)| - 1)^2     Eq. 8, with the penalty added
    generator:  -D(u, fake) + mu L                                            Eq. 7

The critic reads a target v through its embedding matrix E, as v E. Target tokens are packed rows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_advreg.ops.linear import linear


@dataclass(frozen=True)
class ConditionedCritic:
    """D(u, .) for the sources u of one batch."""

    embedding: Tensor  # vocabulary x dim
    sentence_of_token: Tensor
    score_embedded: Callable[[Tensor], Tensor]  # from tokens x dim to a score for each sentence

    def embed(self, target: Tensor) -> Tensor:
        """Embed token indices (row_count,), or distributions (row_count, vocabulary_size)."""
        if target.is_floating_point():
            return linear(target, self.embedding.t())
        return self.embedding.index_select(0, target)

    def score(self, target: Tensor) -> Tensor:
        return self.score_embedded(self.embed(target))


def compute_estimate_and_penalty(
    critic: ConditionedCritic, real: Tensor, fake: Tensor, mix_weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return D(u, real) - D(u, fake) and (|grad D(u, mix)| - 1)^2, for each sentence."""
    real, fake = critic.embed(real), critic.embed(fake)
    estimate = critic.score_embedded(real) - critic.score_embedded(fake)

    # Embedding is linear, so the mix of the embeddings is the embedding of the mix.
    mix = torch.lerp(fake, real, mix_weights[critic.sentence_of_token].unsqueeze(1))
    (gradient,) = torch.autograd.grad(critic.score_embedded(mix).sum(), mix, create_graph=True)
    # The penalty is on the gradient in the distributions, g E^T: a bound on g alone would let E grow.
    # Its squared norm, g (E^T E) g^T, needs no vocabulary-wide tensor.
    gram = linear(critic.embedding.t(), critic.embedding.t())
    squares = (linear(gradient, gram) * gradient).sum(dim=1)
    squared_norms = torch.zeros_like(estimate).index_add(0, critic.sentence_of_token, squares)
    return estimate, (squared_norms.clamp_min(1e-12).sqrt() - 1) ** 2

"""The critic's optimizer, its steps and its saved state.

The critic is not a submodule of the model or of the criterion, so fairseq neither converts it to fp16, nor
wraps it for distributed training, nor passes it to the generator's optimizer.
"""

import functools
import logging
import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor, distributed

from fairseq_advreg.adversary.wasserstein import compute_estimate_and_penalty
from fairseq_advreg.models.critic import Critic, PackedSequenceIndex
from fairseq_advreg.ops.cuda_graphs import CaptureError, GraphedFunction, supports_capture
from fairseq_advreg.ops.flat_gradient import FlatGradient

logger = logging.getLogger(__name__)

MIX_WEIGHT_COUNT = 4096


class CriticBatch(NamedTuple):
    sentence_ids: Tensor
    sequence_index: PackedSequenceIndex
    source: Tensor  # packed tokens
    real: Tensor  # likewise
    fake: Tensor  # (len(real), vocabulary_size), detached
    is_static: bool = False


class CriticTrainer:
    def __init__(self, critic: Critic, steps: int, penalty_weight: float, learning_rate: float) -> None:
        # Frozen outside its own steps, so that the generator's backward pass leaves it no gradient.
        self.critic = critic.requires_grad_(False)
        self.steps, self.penalty_weight = steps, penalty_weight
        self.optimizer = torch.optim.Adam(critic.parameters(), learning_rate, betas=(0.9, 0.99), fused=True)
        self.batches: list[CriticBatch] = []  # this update's micro-batches
        self.is_trained = False

    # Created on first use, when the critic is on its device.
    @functools.cached_property
    def gradient(self) -> FlatGradient:
        return FlatGradient(self.critic.parameters())

    @functools.cached_property
    def _accumulate_static_batch(self) -> Callable[[CriticBatch, Tensor], Tensor]:
        if not supports_capture(self.gradient.buffer):
            return self.accumulate_gradient
        return GraphedFunction(self.accumulate_gradient, self.gradient.buffer, "critic's step")

    def update(self, seed: int) -> dict[str, float]:
        """Take the critic's steps on the collected batches of all ranks, and return the last step's means."""
        batches, self.batches = self.batches, []
        generator, means = torch.Generator().manual_seed(seed), {}
        try:
            self.critic.requires_grad_(True)
            for _ in range(self.steps):
                means = self._step(batches, torch.rand(MIX_WEIGHT_COUNT, generator=generator))
        finally:
            self.critic.requires_grad_(False).zero_grad()
        return means

    def accumulate_gradient(self, batch: CriticBatch, mix_weights: Tensor) -> Tensor:
        """Add the gradient of the summed loss. Return the sums of estimates, penalties and sentences."""
        # Looked up by sentence, so that the result does not depend on the division into micro-batches.
        weights = mix_weights[batch.sentence_ids % MIX_WEIGHT_COUNT]
        critic = self.critic.condition(batch.source, batch.sequence_index)
        estimates, penalties = compute_estimate_and_penalty(critic, batch.real, batch.fake, weights)
        is_sentence = (batch.sequence_index.lengths > 0).to(estimates.dtype)
        penalties = penalties * is_sentence
        loss = (self.penalty_weight * penalties - estimates).sum()
        self.gradient.add(torch.autograd.grad(loss, self.gradient.parameters, allow_unused=True))
        return torch.stack([estimates, penalties, is_sentence]).detach().sum(dim=1)

    def _accumulate(self, batch: CriticBatch, mix_weights: Tensor) -> Tensor:
        if batch.is_static:
            try:
                return self._accumulate_static_batch(batch, mix_weights)
            except CaptureError as error:
                logger.warning("running the critic's step without CUDA graphs: capturing it raised %s", error)
                self._accumulate_static_batch = self.accumulate_gradient
        return self.accumulate_gradient(batch, mix_weights)

    def _step(self, batches: list[CriticBatch], mix_weights: Tensor) -> dict[str, float]:
        self.gradient.attach()
        gradient = self.gradient.buffer.zero_()
        mix_weights, totals = mix_weights.to(gradient), gradient.new_zeros(3)
        for batch in batches:
            totals += self._accumulate(batch, mix_weights)
        if distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(totals)  # a rank with only a dummy batch also takes part
            distributed.all_reduce(gradient)

        estimate, penalty, sentence_count, squared_norm = torch.cat(
            [totals, gradient.dot(gradient)[None]]
        ).tolist()
        if not math.isfinite(squared_norm):
            raise FloatingPointError("the critic's gradients are NaN or infinite; lower --critic-lr")
        sentence_count = max(sentence_count, 1)
        gradient /= sentence_count
        self.optimizer.step()
        self.is_trained = True
        return {"wasserstein": estimate / sentence_count, "penalty": penalty / sentence_count}

    def state_dict(self, with_optimizer: bool) -> dict[str, Any]:
        return {
            "shape": asdict(self.critic.config),
            "weights": self.critic.state_dict(),
            "optimizer": self.optimizer.state_dict()["state"] if with_optimizer else {},
        }

    def load_state_dict(self, state: dict[str, Any], with_optimizer: bool) -> None:
        self.critic.load_state_dict(state["weights"])
        self.is_trained = True
        if with_optimizer:  # the moments only: as in fairseq, the learning rate is the command line's
            self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["optimizer"]})


@runtime_checkable
class CriticTask(Protocol):
    """A task that steps and saves a critic."""

    def attach_critic_trainer(self, critic_trainer: CriticTrainer) -> None: ...

"""The forward and backward passes of one batch."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_advreg.adversary.losses import Loss, compute_cross_entropy
from fairseq_advreg.adversary.methods import CleanPass
from fairseq_advreg.adversary.perturbation import (
    EmbeddingOutput,
    TensorsBySide,
    draw_cutoff_masks,
    select_noise,
)
from fairseq_advreg.errors import InvalidConfigError
from fairseq_advreg.steps.batch import Batch, EmbeddingPerturbation

Backward = Callable[[Tensor], None]


@dataclass(kw_only=True)
class BatchRunner:
    """Implements `methods.ModelRunner`.

    `backward` applies the loss scale. Each term is backpropagated as soon as it is known, so that one graph
    is alive at a time. If `is_two_sided`, the terms share the clean graph and the last one backpropagates
    them all. If `backward` is None, `objective` keeps every graph for the caller.
    """

    model: Any  # as the trainer wrapped it
    batch: Batch
    smoothing: float
    sides: tuple[str, ...]
    cutoff_rate: float
    is_two_sided: bool
    noise_tables: TensorsBySide
    autocast_dtype: torch.dtype | None
    backward: Backward | None
    remaining_term_count: int  # the clean loss included

    def __post_init__(self) -> None:
        if self.is_two_sided and _is_torch_ddp(self.model) and _uses_activation_checkpointing(self.model):
            # DDP would see each checkpointed parameter's gradient twice in one backward pass.
            raise InvalidConfigError(
                "--vat-gradient both with --checkpoint-activations needs --ddp-backend legacy_ddp"
            )
        self.objective = torch.zeros((), device=self.batch.sentence_ids.device)
        self._defers_backward = self.is_two_sided or self.backward is None
        self._lookups: dict[str, EmbeddingOutput] = {}

    @property
    def is_scored(self) -> Tensor:
        return self.batch.target.is_token

    def compute_cross_entropy(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        return compute_cross_entropy(logits, self.batch.target.tokens, self.is_scored, self.smoothing)

    def compute_supervised_loss(self, logits: Tensor) -> Tensor:
        return self.compute_cross_entropy(logits)[0]

    def run_clean_pass(
        self, loss: Loss, direction_losses: dict[str, Loss], is_supervised_loss: bool
    ) -> CleanPass:
        """Add `loss` to the objective, and differentiate each of `direction_losses` at the embeddings.

        If `is_supervised_loss`, `loss` is L, and its backward pass also serves a direction loss that is L.
        """
        shares_backward = is_supervised_loss and not self._defers_backward
        separate_losses = {
            key: direction_loss
            for key, direction_loss in direction_losses.items()
            if not (shares_backward and direction_loss == self.compute_supervised_loss)
        }
        perturbation = EmbeddingPerturbation(self.sides, {}, track_gradient=bool(direction_losses))
        with self._add_term() as add_value:
            logits = self._compute_logits(perturbation)
            gradients = {
                key: self._differentiate(function, logits, perturbation)
                for key, function in separate_losses.items()
            }
            add_value(loss(logits))
        self._lookups = perturbation.lookups
        return CleanPass(
            logits=logits if self.is_two_sided else logits.detach(),
            lookups=self._lookups,
            gradients={key: gradients.get(key) or perturbation.get_gradients() for key in direction_losses},
        )

    def add_loss_term(self, loss: Loss, r: TensorsBySide, weight: float) -> Tensor:
        cutoff_masks = draw_cutoff_masks(self._lookups, self.cutoff_rate) if self.cutoff_rate else None
        with self._add_term() as add_value:
            value = loss(
                self._compute_logits(EmbeddingPerturbation(self.sides, r, cutoff_masks=cutoff_masks))
            )
            add_value(weight * value)
        return value.detach()

    def compute_input_gradient(self, loss: Loss, r: TensorsBySide) -> TensorsBySide:
        # Freezing the weights, unlike autograd.grad, works with --checkpoint-activations,
        # and saves none of the activations that only weight gradients need.
        perturbation = EmbeddingPerturbation(self.sides, r, track_gradient=True)
        with _freeze_parameters(self.model), self._skip_all_reduce():
            value = loss(self._compute_logits(perturbation))
            if value.requires_grad:  # false if layerdrop has disconnected every perturbed side
                self._backpropagate(value)
        return perturbation.get_gradients()

    def get_random_direction(self, lookups: dict[str, EmbeddingOutput]) -> TensorsBySide:
        return select_noise(self.noise_tables, lookups, self.batch.sentence_ids)

    @contextmanager
    def _add_term(self) -> Iterator[Callable[[Tensor], None]]:
        """Yield a function that adds one term's value. DDP must see its forward pass inside this context."""
        self.remaining_term_count -= 1
        is_last = not self.remaining_term_count

        def add_value(value: Tensor) -> None:
            self.objective = self.objective + value
            if self.backward and (is_last or not self._defers_backward):
                if self.objective.requires_grad:  # the clean pass of an unlabeled batch has no loss
                    self._backpropagate(self.objective)
                self.objective = self.objective.detach()

        with nullcontext() if is_last or self._defers_backward else self._skip_all_reduce():
            yield add_value

    def _differentiate(
        self, loss: Loss, logits: Tensor, perturbation: EmbeddingPerturbation
    ) -> TensorsBySide:
        """Return the gradient of loss(logits) at the embeddings, keeping the graph of `logits`."""
        # An activation checkpoint supports only a backward pass that also reaches the weights.
        if _uses_activation_checkpointing(self.model):
            return self.compute_input_gradient(loss, {})
        leaves = list(perturbation.r.values())
        value = loss(logits)
        if self.backward and logits.dtype == torch.float16:
            value = value * read_loss_scale(self.backward, value.device)
        gradients = torch.autograd.grad(value, leaves, retain_graph=True, materialize_grads=True)
        return dict(zip(perturbation.r, gradients, strict=True))

    def _compute_logits(self, perturbation: EmbeddingPerturbation) -> Tensor:
        with autocast(self.objective.device, self.autocast_dtype):
            return self.batch.compute_logits(perturbation)

    def _backpropagate(self, loss: Tensor) -> None:
        # fairseq's activation checkpoints rerun their layers during the backward pass, in its precision.
        reruns_layers = self.autocast_dtype and _uses_activation_checkpointing(self.model)
        with autocast(loss.device, self.autocast_dtype if reruns_layers else None):
            (self.backward or Tensor.backward)(loss)

    def _skip_all_reduce(self) -> AbstractContextManager:
        # Only torch's DDP reduces inside a backward pass; fairseq's own waits for the trainer.
        return self.model.no_sync() if _is_torch_ddp(self.model) else nullcontext()


def read_loss_scale(backward: Backward, device: torch.device) -> Tensor:
    """Return the factor that `backward` applies, which fairseq's optimizers expose in no common way."""
    scale_probe = torch.ones((), device=device, requires_grad=True)
    backward(scale_probe)
    assert scale_probe.grad is not None
    return scale_probe.grad


def _is_torch_ddp(model: nn.Module) -> bool:
    return hasattr(model, "require_backward_grad_sync")


def autocast(device: torch.device, dtype: torch.dtype | None) -> AbstractContextManager:
    return nullcontext() if dtype is None else torch.autocast(device.type, dtype)


def _uses_activation_checkpointing(model: nn.Module) -> bool:
    return any(hasattr(module, "precheckpoint_forward") for module in model.modules())


@contextmanager
def _freeze_parameters(model: nn.Module) -> Iterator[None]:
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    try:
        for parameter in trainable:
            parameter.requires_grad_(False)
        with warnings.catch_warnings():
            # True and harmless for a checkpointed encoder when only the target side is perturbed.
            warnings.filterwarnings("ignore", "None of the inputs have requires_grad")
            yield
    finally:
        for parameter in trainable:
            parameter.requires_grad_(True)

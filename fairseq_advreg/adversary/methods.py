"""AdvT and VAT (Sato, Suzuki and Kiyono, 2019). Equation numbers are the paper's.

    AdvT:  L + lambda L(r),         r along the gradient of L
    VAT:   L + lambda KL(p, p(r)),  r along the top eigenvector of the KL's Hessian

r is a constant for the update. So is p in the paper; R-Drop and SimCut also differentiate through p.
"""

from dataclasses import dataclass
from typing import ClassVar, Protocol

from torch import Tensor

from fairseq_advreg.adversary.losses import Loss, compute_cross_entropy, make_kl_loss, sample_labels
from fairseq_advreg.adversary.perturbation import EmbeddingOutput, PerturbationNorm, TensorsBySide


@dataclass(frozen=True, kw_only=True)
class CleanPass:
    """The results of the unperturbed pass."""

    logits: Tensor  # (row_count, vocabulary_size); detached, unless a KL term differentiates through p
    lookups: dict[str, EmbeddingOutput]
    # By `log_key`: the gradient of each method's direction loss at the lookups, up to a positive factor.
    gradients: dict[str, TensorsBySide]


class ModelRunner(Protocol):
    """Runs one batch through one model."""

    @property
    def is_scored(self) -> Tensor:
        """(row_count,): false at the rows of the logits that no loss counts."""

    def compute_supervised_loss(self, logits: Tensor) -> Tensor:
        """Return L."""

    def add_loss_term(self, loss: Loss, r: TensorsBySide, weight: float) -> Tensor:
        """Add `weight` x loss(r) to the objective, with token cutoff if enabled, and return loss(r)."""

    def compute_input_gradient(self, loss: Loss, r: TensorsBySide) -> TensorsBySide:
        """Return the gradient of loss(r) in r, up to a positive factor. No weight gets a gradient."""

    def get_random_direction(self, lookups: dict[str, EmbeddingOutput]) -> TensorsBySide: ...


@dataclass(frozen=True)
class AdvT:
    log_key: ClassVar[str] = "adv_loss"
    norm: PerturbationNorm
    weight: float
    kl_weight: float  # the paper's is 0

    def get_direction_loss(self, runner: ModelRunner) -> Loss | None:
        """Return the loss whose gradient in the clean pass gives the direction of r, if there is one."""
        return runner.compute_supervised_loss if self.norm.epsilon else None

    def add_term(self, runner: ModelRunner, clean: CleanPass) -> Tensor:
        # Eq. 8 and 13, with the sign that lowers the likelihood.
        r = (
            self.norm.scale_direction(clean.gradients[self.log_key], clean.lookups)
            if self.norm.epsilon
            else {}
        )
        kl = make_kl_loss(clean.logits, runner.is_scored, is_symmetric=True)

        def compute_loss(logits: Tensor) -> Tensor:
            loss = runner.compute_supervised_loss(logits)
            return loss + self.kl_weight * kl(logits) if self.kl_weight else loss

        return runner.add_loss_term(compute_loss, r, self.weight)  # Eq. 9 and 10


@dataclass(frozen=True)
class VAT:
    log_key: ClassVar[str] = "vat_loss"
    norm: PerturbationNorm
    weight: float
    xi: PerturbationNorm
    iterations: int
    # The gradient of the cross-entropy at labels drawn from p has the KL's Hessian as its covariance.
    # It therefore replaces the random start and one power iteration, and needs no forward pass.
    samples_labels: bool = False

    @property
    def uses_noise(self) -> bool:
        return bool(self.norm.epsilon) and not self.samples_labels

    def get_direction_loss(self, runner: ModelRunner) -> Loss | None:
        if not (self.samples_labels and self.norm.epsilon):
            return None
        return lambda logits: compute_cross_entropy(logits, sample_labels(logits), runner.is_scored, 0)[0]

    def add_term(self, runner: ModelRunner, clean: CleanPass) -> Tensor:
        r = {}
        if self.norm.epsilon:
            r = self.norm.scale_direction(self.find_direction(runner, clean), clean.lookups)
        return runner.add_loss_term(make_kl_loss(clean.logits, runner.is_scored), r, self.weight)  # Eq. 11

    def find_direction(self, runner: ModelRunner, clean: CleanPass) -> TensorsBySide:
        if self.samples_labels:
            return clean.gradients[self.log_key]
        kl = make_kl_loss(clean.logits.detach(), runner.is_scored)
        d = runner.get_random_direction(clean.lookups)
        for _ in range(self.iterations):
            d = runner.compute_input_gradient(kl, self.xi.scale_direction(d, clean.lookups))
        return d


Method = AdvT | VAT

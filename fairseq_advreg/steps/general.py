"""The general step, which calls the model's own forward pass on the padded batch."""

from collections.abc import Hashable
from typing import Any, Protocol

import torch
from torch import Tensor

from fairseq_advreg.adversary.perturbation import TensorsBySide
from fairseq_advreg.steps.batch import Batch, EmbeddingPerturbation, Sample, TokenSelector
from fairseq_advreg.steps.embedding_hook import attach_perturbation
from fairseq_advreg.steps.output_layer import compute_logits_at
from fairseq_advreg.steps.runner import Backward

# "objective", the sums to log, and whatever else a criterion needs from the passes.
Outputs = dict[str, Any]


class Objective(Protocol):
    """What a step needs from a criterion."""

    selector: TokenSelector
    eps: float  # label smoothing

    @property
    def variant(self) -> Hashable:
        """All the state that can change what `compute_objective` does during a run."""

    def create_noise_tables(self, model: Any) -> TensorsBySide: ...

    def compute_objective(
        self,
        model: Any,
        batch: Batch,
        noise_tables: TensorsBySide,
        autocast_dtype: torch.dtype | None,
        backward: Backward | None,
    ) -> Outputs:
        """Run every pass, with no side effect other than through `backward`."""

    def compute_loss(self, model: Any, net_output: Any, sample: Sample) -> tuple[Tensor, Tensor]:
        """Return stock fairseq's label-smoothed loss and NLL."""


def create_padded_batch(
    model: Any, sample: Sample, selector: TokenSelector, row_count: int | None = None
) -> Batch:
    source, target = sample["net_input"]["src_tokens"], sample["target"]
    scored = selector.pack_target(target, target.size(1), row_count)

    def compute_logits(perturbation: EmbeddingPerturbation) -> Tensor:
        with attach_perturbation(model, perturbation):
            return compute_logits_at(scored.grid_index, model, lambda: model(**sample["net_input"]))

    return Batch(
        sentence_ids=sample["id"],
        target=scored,
        pack_source=lambda: selector.pack_input(source, source.size(1), row_count),
        compute_logits=compute_logits,
        row_count=row_count,
    )


def run_general_step(
    objective: Objective,
    model: Any,
    sample: Sample,
    autocast_dtype: torch.dtype | None,
    backward: Backward | None,
) -> Outputs:
    batch = create_padded_batch(model, sample, objective.selector)
    return objective.compute_objective(
        model, batch, objective.create_noise_tables(model), autocast_dtype, backward
    )

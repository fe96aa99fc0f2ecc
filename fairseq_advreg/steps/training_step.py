"""Choose the step for a model, and connect it to fairseq's optimizer."""

import logging
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.optim.amp_optimizer import AMPOptimizer
from torch import Tensor

from fairseq_advreg.acceleration.backends import retain_freed_memory
from fairseq_advreg.acceleration.convert import accelerate_optimizer
from fairseq_advreg.acceleration.optimizer import use_flat_gradient
from fairseq_advreg.models.rnnsearch import RNNsearchModel
from fairseq_advreg.ops.cuda_graphs import supports_capture
from fairseq_advreg.steps.accelerated import AcceleratedStep
from fairseq_advreg.steps.batch import Sample
from fairseq_advreg.steps.formats import BatchFormat, BucketedFormat, PackedFormat
from fairseq_advreg.steps.general import Objective, Outputs, run_general_step
from fairseq_advreg.steps.runner import read_loss_scale
from fairseq_advreg.steps.support import (
    get_unsupported_gpu_reason,
    get_unsupported_model_reason,
    unwrap_model,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class StepOptions:
    autocast_dtype: torch.dtype | None
    uses_stock_layers: bool
    cuda_graphs: str  # "auto", "on" or "off"
    token_limit: int | None  # see PackedFormat
    capture_unsupported_reason: str | None = None  # why the criterion cannot run on static shapes


class TrainingStep:
    """Runs `objective` on one model, with one optimizer, both as the trainer passes them."""

    def __init__(self, objective: Objective, model: Any, optimizer: Any, options: StepOptions) -> None:
        self.objective, self.model, self.optimizer = objective, model, optimizer
        self.autocast_dtype = torch.float16 if isinstance(optimizer, AMPOptimizer) else options.autocast_dtype
        self._parameters = list(model.parameters())
        self._parameter_state = self._get_parameter_state()
        inner_model, process_group = unwrap_model(model)
        self.accelerated = self._create_accelerated_step(inner_model, options)
        if not options.uses_stock_layers:
            accelerate_optimizer(optimizer, includes_mixed_precision=self.accelerated is not None)
            if self._parameters[0].is_cpu:
                retain_freed_memory()
        use_flat_gradient(optimizer, self.accelerated.gradient if self.accelerated else None, process_group)

    def is_valid_for(self, model: Any, optimizer: Any) -> bool:
        """Return False if a parameter was moved, frozen or unfrozen, or the trainer was reinitialized."""
        is_same_trainer = model is self.model and optimizer is self.optimizer
        return is_same_trainer and self._get_parameter_state() == self._parameter_state

    def run(self, sample: Sample, update_num: int, is_dummy: bool) -> Outputs:
        """Accumulate the gradient of one micro-batch. A dummy batch adds zero."""

        def backward(loss: Tensor) -> None:
            self.optimizer.backward(loss * (not is_dummy))

        if self.accelerated is None:
            self.model.train()
            self.model.set_num_updates(update_num)
            return run_general_step(self.objective, self.model, sample, self.autocast_dtype, backward)
        # This call of `backward` also tells the fp16 optimizers that there is a gradient.
        return self.accelerated.run(sample, read_loss_scale(backward, sample["target"].device))

    def _get_parameter_state(self) -> list[tuple[int, bool]]:
        return [(parameter.data_ptr(), parameter.requires_grad) for parameter in self._parameters]

    def _create_accelerated_step(self, model: Any, options: StepOptions) -> AcceleratedStep | None:
        parameter = self._parameters[0]
        uses_graphs = supports_capture(parameter)
        reason = (
            ("--adv-stock-layers is set" if options.uses_stock_layers else None)
            or (uses_graphs and get_unsupported_gpu_reason(parameter, options.cuda_graphs))
            or (uses_graphs and options.capture_unsupported_reason)
            or get_unsupported_model_reason(model, uses_graphs)
        )
        if reason:
            logger.info("using the general step: %s", reason)
            return None
        batch_format: BatchFormat = BucketedFormat(selector=self.objective.selector)
        if not isinstance(model, RNNsearchModel):
            batch_format = PackedFormat(
                selector=self.objective.selector,
                is_static=uses_graphs,
                token_limit=options.token_limit,
                uses_autocast=self.autocast_dtype is not None,
            )
        return AcceleratedStep(
            objective=self.objective,
            model=model,
            batch_format=batch_format,
            autocast_dtype=self.autocast_dtype,
            compiler_backend="inductor" if uses_graphs else None,
            uses_graphs=uses_graphs,
        )

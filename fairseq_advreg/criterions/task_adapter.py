"""Give a criterion the model, the optimizer and the update number, under any task."""

import functools
import logging
from typing import Any

from fairseq.criterions import FairseqCriterion
from fairseq.models import FairseqEncoderDecoderModel
from fairseq.optim import FairseqOptimizer
from fairseq.tasks import FairseqTask
from torch import Tensor

from fairseq_advreg.acceleration.convert import accelerate_modules, accelerate_optimizer
from fairseq_advreg.criterions.model_support import check_model
from fairseq_advreg.steps.batch import Sample
from fairseq_advreg.utils import LoggingOutput

logger = logging.getLogger(__name__)

# The objective, the sample size and the logging output.
StepResult = tuple[Tensor, int, LoggingOutput]


class TrainingCriterion(FairseqCriterion):
    """A criterion that runs its own backward passes."""

    update_num = 0

    def train_step(
        self, model: FairseqEncoderDecoderModel, sample: Sample, optimizer: FairseqOptimizer, is_dummy: bool
    ) -> StepResult:
        """Accumulate the gradient of one micro-batch, as `FairseqTask.train_step` does."""
        raise NotImplementedError


def install_train_step(task: FairseqTask, uses_stock_layers: bool) -> None:
    """Override `train_step` and `begin_epoch` on the `task` instance, which may be a stock one.

    fairseq passes a criterion neither the optimizer, which holds the loss scale, nor the update number.
    """
    task_class = type(task)

    def begin_epoch(epoch: int, model: FairseqEncoderDecoderModel) -> None:
        check_model(model)
        if not uses_stock_layers:
            accelerate_modules(model)
        task_class.begin_epoch(task, epoch, model)

    @functools.lru_cache(maxsize=1)
    def prepare_task_step(optimizer: FairseqOptimizer) -> None:
        logger.info("using the general step: %s has its own train_step", task_class.__name__)
        if not uses_stock_layers:
            accelerate_optimizer(optimizer)

    def train_step(
        sample: Sample,
        model: FairseqEncoderDecoderModel,
        criterion: FairseqCriterion,
        optimizer: FairseqOptimizer,
        update_num: int,
        ignore_grad: bool = False,
        **extra: Any,
    ) -> StepResult:
        if isinstance(criterion, TrainingCriterion):
            criterion.update_num = update_num
            # A task with its own step may weight the loss, so it must run the backward pass itself.
            if task_class.train_step is FairseqTask.train_step:
                return criterion.train_step(model, sample, optimizer, ignore_grad)
            prepare_task_step(optimizer)
        return task_class.train_step(
            task, sample, model, criterion, optimizer, update_num, ignore_grad, **extra
        )

    task.begin_epoch, task.train_step = begin_epoch, train_step

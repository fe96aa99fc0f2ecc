"""What the three criterions share: the objective and the logs."""

import logging
import math
from collections.abc import Hashable

import torch
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.models import FairseqEncoderDecoderModel
from fairseq.optim import FairseqOptimizer
from fairseq.tasks import FairseqTask
from torch import Tensor

from fairseq_advreg.adversary.losses import Loss
from fairseq_advreg.adversary.methods import VAT, AdvT, CleanPass, Method
from fairseq_advreg.adversary.perturbation import TensorsBySide, create_noise_tables
from fairseq_advreg.criterions.config import AdversarialConfig, create_step_options
from fairseq_advreg.criterions.model_support import check_model
from fairseq_advreg.criterions.task_adapter import StepResult, TrainingCriterion, install_train_step
from fairseq_advreg.steps.batch import Batch, Sample, TokenSelector
from fairseq_advreg.steps.general import Outputs, run_general_step
from fairseq_advreg.steps.runner import Backward, BatchRunner
from fairseq_advreg.steps.training_step import TrainingStep
from fairseq_advreg.utils import LoggingOutput, log_mean

logger = logging.getLogger(__name__)


class AdversarialCriterion(LabelSmoothedCrossEntropyCriterion, TrainingCriterion):
    """The label-smoothed loss plus the terms of `methods`. Validation is never perturbed."""

    def __init__(self, cfg: AdversarialConfig, task: FairseqTask, methods: list[Method]) -> None:
        super().__init__(
            task, cfg.sentence_avg, cfg.label_smoothing, cfg.ignore_prefix_size, cfg.report_accuracy
        )
        self.methods = methods if cfg.adv_weight else []
        self.sides = tuple(str(cfg.adv_position).split("-"))
        self.cutoff_rate = cfg.adv_cutoff
        self.is_two_sided = str(cfg.vat_gradient) == "both"
        self.start_update = cfg.adv_start_update
        self.selector = TokenSelector(self.padding_idx, self.ignore_prefix_size)
        self.step_options = create_step_options(cfg)
        self.step: TrainingStep | None = None
        install_train_step(task, cfg.adv_stock_layers)
        logger.info("adversarial terms at %s: %s", cfg.adv_position, self.methods)

    @property
    def has_started(self) -> bool:
        return self.update_num >= self.start_update

    @property
    def variant(self) -> Hashable:
        return self.has_started

    def forward(self, model: FairseqEncoderDecoderModel, sample: Sample, reduce: bool = True) -> StepResult:
        """Return the validation loss, or the objective and its graphs if the task backpropagates it."""
        check_model(model)
        if not reduce:
            raise ValueError("the adversarial objective is a sum over the batch, so it needs reduce=True")
        autocast_dtype = self.step_options.autocast_dtype if model.training else None
        outputs = run_general_step(self, model, sample, autocast_dtype, backward=None)
        return self.create_result(outputs, sample, is_dummy=False)

    def train_step(
        self, model: FairseqEncoderDecoderModel, sample: Sample, optimizer: FairseqOptimizer, is_dummy: bool
    ) -> StepResult:
        if self.step is None or not self.step.is_valid_for(model, optimizer):
            self.step = None  # releases the earlier graphs before new ones are captured
            self.step = TrainingStep(self, model, optimizer, self.step_options)
        return self.create_result(self.step.run(sample, self.update_num, is_dummy), sample, is_dummy)

    def create_result(self, outputs: Outputs, sample: Sample, is_dummy: bool) -> StepResult:
        objective, sentence_count = outputs.pop("objective"), sample["target"].size(0)
        sample_size = sentence_count if self.sentence_avg else sample["ntokens"]
        # One transfer here replaces a synchronization and several kernels for each meter.
        sums = torch.stack(list(outputs.values())).detach().cpu()
        log = {"ntokens": sample["ntokens"], "nsentences": sentence_count, "sample_size": sample_size}
        return objective, sample_size, log | dict(zip(outputs, sums, strict=True))

    def get_active_methods(self, model: FairseqEncoderDecoderModel) -> list[Method]:
        return self.methods if self.has_started and model.training and torch.is_grad_enabled() else []

    def create_noise_tables(self, model: FairseqEncoderDecoderModel) -> TensorsBySide:
        if not any(
            isinstance(method, VAT) and method.uses_noise for method in self.get_active_methods(model)
        ):
            return {}
        tables = {"enc": model.encoder.embed_tokens, "dec": model.decoder.embed_tokens}
        dims = {side: tables[side].embedding_dim for side in self.sides}
        return create_noise_tables(dims, self._get_noise_seed(), like=tables["dec"].weight)

    def compute_objective(
        self,
        model: FairseqEncoderDecoderModel,
        batch: Batch,
        noise_tables: TensorsBySide,
        autocast_dtype: torch.dtype | None,
        backward: Backward | None,
    ) -> Outputs:
        methods = self.get_active_methods(model)
        runner = BatchRunner(
            model=model,
            batch=batch,
            smoothing=self.eps,
            sides=self.sides if methods else (),
            cutoff_rate=self.cutoff_rate,
            is_two_sided=self.is_two_sided,
            noise_tables=noise_tables,
            autocast_dtype=autocast_dtype,
            backward=backward,
            remaining_term_count=1 + len(methods),
        )
        outputs: Outputs = {}
        direction_losses = {
            method.log_key: loss for method in methods if (loss := method.get_direction_loss(runner))
        }
        clean = self.run_clean_pass(runner, outputs, direction_losses)
        if self.report_accuracy:
            is_correct = (clean.logits.argmax(dim=-1) == batch.target.tokens) & runner.is_scored
            outputs |= {"n_correct": is_correct.sum(), "total": runner.is_scored.sum()}
        outputs |= {method.log_key: method.add_term(runner, clean) for method in methods}
        return outputs | {"objective": runner.objective}

    def run_clean_pass(
        self, runner: BatchRunner, outputs: Outputs, direction_losses: dict[str, Loss]
    ) -> CleanPass:
        return runner.run_clean_pass(
            lambda logits: self.compute_clean_loss(runner, outputs, logits),
            direction_losses,
            is_supervised_loss=True,
        )

    def compute_clean_loss(self, runner: BatchRunner, outputs: Outputs, logits: Tensor) -> Tensor:
        """Return L, and record it and the NLL in `outputs`."""
        loss, nll = runner.compute_cross_entropy(logits)
        outputs.update(loss=loss.detach(), nll_loss=nll)
        return loss

    def _get_noise_seed(self) -> int:
        # The trainer seeds every rank alike.
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        rank = torch.distributed.get_rank() if distributed else 0
        return hash((torch.initial_seed(), self.update_num, rank)) % 2**32

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[LoggingOutput]) -> None:
        super().reduce_metrics(logging_outputs)
        for key in (AdvT.log_key, VAT.log_key):
            log_mean(logging_outputs, key, denominator_key="sample_size", digits=4, divisor=math.log(2))


def use_base_criterion_name(criterion: type[AdversarialCriterion]) -> type[AdversarialCriterion]:
    """Let a run switch between `criterion` and the stock one, keeping its optimizer and schedule.

    The trainer resumes only if the criterion's class name equals the saved one. These criterions register no
    parameter and validate with the stock loss, so they take its name after the registry has seen their own.
    """
    criterion.__name__ = LabelSmoothedCrossEntropyCriterion.__name__
    return criterion

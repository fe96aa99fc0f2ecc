"""`--criterion vat_kl`: virtual adversarial training (VAT), alone, with AdvT, or semi-supervised."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from fairseq.criterions import register_criterion
from fairseq.models import FairseqEncoderDecoderModel
from fairseq.optim import FairseqOptimizer
from fairseq.tasks import FairseqTask
from fairseq.tasks.translation import TranslationTask
from fairseq.trainer import Trainer
from torch import Tensor

from fairseq_advreg.adversary.methods import VAT, Method
from fairseq_advreg.checkpoint import Entry, RestoreContext
from fairseq_advreg.config import check_minimum, make_config_field
from fairseq_advreg.criterions.base import AdversarialCriterion, use_base_criterion_name
from fairseq_advreg.criterions.config import VatConfig, create_vat_methods, validate_vat_config
from fairseq_advreg.criterions.task_adapter import StepResult
from fairseq_advreg.errors import InvalidConfigError
from fairseq_advreg.steps.batch import Sample
from fairseq_advreg.steps.general import Outputs
from fairseq_advreg.steps.runner import BatchRunner
from fairseq_advreg.unlabeled.pseudo_labels import PseudoLabeledData
from fairseq_advreg.utils import LoggingOutput, log_mean, override_attribute


@dataclass
class VatKlConfig(VatConfig):
    vat_unlabeled: Optional[str] = make_config_field(None, "file of source sentences without translations")
    vat_refresh_updates: int = make_config_field(
        500, "updates between translations of the unlabeled sentences"
    )


def validate_vat_kl_config(cfg: VatKlConfig, task: FairseqTask) -> None:
    validate_vat_config(cfg, has_advt=cfg.vat_with_advt, has_vat=True)
    check_minimum(cfg, 1, "vat_refresh_updates")
    if cfg.vat_unlabeled is None:
        return
    if not cfg.adv_weight:
        raise InvalidConfigError("--vat-unlabeled needs --adv-weight > 0")
    # Other tasks add language tokens to their sentences, or run the backward pass themselves.
    if (
        type(task).train_step is not FairseqTask.train_step
        or type(task).load_dataset is not TranslationTask.load_dataset
    ):
        raise InvalidConfigError(
            f"--vat-unlabeled needs --task translation or lac, not {type(task).__name__}"
        )


@use_base_criterion_name
@register_criterion("vat_kl", dataclass=VatKlConfig)
class VatKlCriterion(AdversarialCriterion):
    """With --vat-unlabeled, each micro-batch is followed by an unlabeled one, which gets only the KL term."""

    is_unlabeled = False  # of the batch that is running

    def __init__(self, cfg: VatKlConfig, task: FairseqTask) -> None:
        validate_vat_kl_config(cfg, task)
        super().__init__(cfg, task, create_vat_methods(cfg))
        self.unlabeled_path, self.refresh_interval = cfg.vat_unlabeled, cfg.vat_refresh_updates
        self.unlabeled: PseudoLabeledData | None = None
        self.micro_batch_index = 0

    def save_training_state(self, trainer: Trainer) -> Entry:
        return {"unlabeled": self.unlabeled.state_dict()} if self.unlabeled else {}

    def restore_training_state(self, trainer: Trainer, context: RestoreContext) -> None:
        if self.unlabeled_path is not None:
            self.unlabeled = PseudoLabeledData(Path(self.unlabeled_path), self.refresh_interval, trainer)
            if "unlabeled" in context.entry and not context.reset_optimizer:
                self.unlabeled.load_state_dict(context.entry["unlabeled"])

    def train(self, mode: bool = True) -> "VatKlCriterion":
        self.micro_batch_index = 0  # the trainer calls this before every attempt at an update
        return super().train(mode)

    def train_step(
        self, model: FairseqEncoderDecoderModel, sample: Sample, optimizer: FairseqOptimizer, is_dummy: bool
    ) -> StepResult:
        objective, sample_size, log = super().train_step(model, sample, optimizer, is_dummy)
        self.micro_batch_index += 1
        if (
            self.unlabeled
            and self.has_started
            and (batch := self.unlabeled.get_sample(self.update_num, self.micro_batch_index))
        ):
            with override_attribute(self, "is_unlabeled", True):
                term, _, unlabeled_log = super().train_step(model, batch, optimizer, is_dummy)
            objective = objective + term
            log |= {"unlabeled_loss": unlabeled_log[VAT.log_key], "unlabeled_tokens": batch["ntokens"]}
        return objective, sample_size, log

    @property
    def variant(self) -> Hashable:
        return self.has_started, self.is_unlabeled

    def get_active_methods(self, model: FairseqEncoderDecoderModel) -> list[Method]:
        methods = super().get_active_methods(model)
        return [method for method in methods if isinstance(method, VAT) or not self.is_unlabeled]

    def compute_clean_loss(self, runner: BatchRunner, outputs: Outputs, logits: Tensor) -> Tensor:
        return (
            logits.new_zeros(()) if self.is_unlabeled else super().compute_clean_loss(runner, outputs, logits)
        )

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[LoggingOutput]) -> None:
        super().reduce_metrics(logging_outputs)
        log_mean(
            logging_outputs,
            "unlabeled_loss",
            denominator_key="unlabeled_tokens",
            digits=4,
            divisor=math.log(2),
        )

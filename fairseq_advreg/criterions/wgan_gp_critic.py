"""`--criterion wgan_gp_critic`: the generator's half of LAC. The `lac` task steps and saves the critic."""

from dataclasses import dataclass, replace
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum
from fairseq.models import FairseqEncoderDecoderModel
from fairseq.optim import FairseqOptimizer
from fairseq.tasks import FairseqTask
from torch import Tensor

from fairseq_advreg.adversary.losses import Loss, compute_probabilities
from fairseq_advreg.adversary.methods import CleanPass, Method
from fairseq_advreg.config import check_minimum, make_config_field
from fairseq_advreg.criterions.base import AdversarialCriterion, use_base_criterion_name
from fairseq_advreg.criterions.config import (
    VatConfig,
    create_advt_method,
    create_vat_methods,
    validate_vat_config,
)
from fairseq_advreg.criterions.critic_trainer import CriticBatch, CriticTask, CriticTrainer
from fairseq_advreg.criterions.task_adapter import StepResult
from fairseq_advreg.errors import InvalidConfigError
from fairseq_advreg.models.critic import ACTIVATIONS, NORMS, Critic, CriticConfig, PackedSequenceIndex
from fairseq_advreg.steps.batch import Sample
from fairseq_advreg.steps.general import Outputs
from fairseq_advreg.steps.runner import BatchRunner
from fairseq_advreg.utils import LoggingOutput, log_mean

Activation: Any = ChoiceEnum(list(ACTIVATIONS))
CriticNorm: Any = ChoiceEnum(list(NORMS))
Perturbation: Any = ChoiceEnum(["none", "advt", "vat"])


@dataclass
class WganGpConfig(VatConfig):
    critic_steps: int = make_config_field(1, "critic updates for each generator update")
    critic_lr: float = make_config_field(2e-4, "learning rate of the critic's own Adam")
    critic_blocks: int = make_config_field(CriticConfig.blocks, "number of residual blocks")
    critic_activation: Activation = make_config_field(CriticConfig.activation, "the critic's activation")
    critic_norm: CriticNorm = make_config_field(
        CriticConfig.norm,
        "the critic's normalization; batch, the paper's, makes the penalty depend on the batch",
    )
    gp_weight: float = make_config_field(10.0, "weight of the gradient penalty (lambda)")
    lac_translation_weight: float = make_config_field(1.0, "weight of the cross-entropy (mu)")
    lac_perturbation: Perturbation = make_config_field("none", "add AdvT or VAT, with their own flags")


def validate_wgan_gp_config(cfg: WganGpConfig) -> None:
    perturbation = str(cfg.lac_perturbation)
    if cfg.vat_with_advt and perturbation != "vat":
        raise InvalidConfigError("--vat-with-advt needs --lac-perturbation vat")
    if perturbation == "none" and (cfg.adv_epsilon is not None or cfg.adv_cutoff):
        flag = "--adv-cutoff" if cfg.adv_cutoff else "--adv-epsilon"
        raise InvalidConfigError(f"{flag} needs --lac-perturbation advt or vat")
    validate_vat_config(
        cfg, has_advt=perturbation == "advt" or cfg.vat_with_advt, has_vat=perturbation == "vat"
    )
    check_minimum(cfg, 0, "critic_steps", "critic_lr", "critic_blocks", "gp_weight", "lac_translation_weight")


def create_critic(cfg: WganGpConfig, task: FairseqTask) -> Critic:
    config = CriticConfig(cfg.critic_blocks, str(cfg.critic_activation), str(cfg.critic_norm))
    return Critic(len(task.source_dictionary), len(task.target_dictionary), config)


def _create_methods(cfg: WganGpConfig) -> list[Method]:
    methods: dict[str, list[Method]] = {
        "none": [],
        "advt": [create_advt_method(cfg)],
        "vat": create_vat_methods(cfg),
    }
    weight = cfg.lac_translation_weight * cfg.adv_weight
    return [replace(method, weight=weight) for method in methods[str(cfg.lac_perturbation)]]


@use_base_criterion_name
@register_criterion("wgan_gp_critic", dataclass=WganGpConfig)
class WganGpCriticCriterion(AdversarialCriterion):
    def __init__(self, cfg: WganGpConfig, task: FairseqTask) -> None:
        if not isinstance(task, CriticTask):
            raise InvalidConfigError(
                "--criterion wgan_gp_critic needs --task lac, which trains and saves the critic"
            )
        validate_wgan_gp_config(cfg)
        super().__init__(cfg, task, _create_methods(cfg))
        if str(cfg.critic_norm) == "batch":
            reason = "--critic-norm batch would include the padding of a static shape"
            self.step_options = replace(self.step_options, capture_unsupported_reason=reason)
        self.translation_weight = cfg.lac_translation_weight
        self.critic_trainer = CriticTrainer(
            create_critic(cfg, task), cfg.critic_steps, cfg.gp_weight, cfg.critic_lr
        )
        task.attach_critic_trainer(self.critic_trainer)

    def train(self, mode: bool = True) -> "WganGpCriticCriterion":
        # The trainer calls this before every attempt at an update, which discards a failed attempt's batches.
        self.critic_trainer.batches.clear()
        return super().train(mode)

    def train_step(
        self, model: FairseqEncoderDecoderModel, sample: Sample, optimizer: FairseqOptimizer, is_dummy: bool
    ) -> StepResult:
        try:
            return super().train_step(model, sample, optimizer, is_dummy)
        except RuntimeError:
            # Out of memory, this rank discards its gradient so far, while the other ranks finish the update.
            self.critic_trainer.batches.clear()
            raise

    def create_result(self, outputs: Outputs, sample: Sample, is_dummy: bool) -> StepResult:
        critic_batch = outputs.pop("critic_batch", None)
        if critic_batch is not None and not is_dummy:
            self.critic_trainer.batches.append(critic_batch)
        return super().create_result(outputs, sample, is_dummy)

    def run_clean_pass(
        self, runner: BatchRunner, outputs: Outputs, direction_losses: dict[str, Loss]
    ) -> CleanPass:
        """Add the generator's loss, and return its distributions in `outputs` for the critic's steps."""
        batch, is_training = runner.batch, runner.model.training
        source, real = batch.pack_source(), batch.target.tokens
        index = PackedSequenceIndex.create(source, batch.target, batch.sentence_ids >= 0, batch.row_count)

        def compute_generator_loss(logits: Tensor) -> Tensor:
            loss = self.translation_weight * self.compute_clean_loss(runner, outputs, logits)
            fake = compute_probabilities(logits)
            if is_training:
                is_static = batch.row_count is not None
                outputs["critic_batch"] = CriticBatch(
                    batch.sentence_ids, index, source.tokens, real, fake.detach(), is_static
                )
            if not (self.has_started if is_training else self.critic_trainer.is_trained):
                return loss
            critic = self.critic_trainer.critic.condition(source.tokens, index)
            if is_training:
                return loss - critic.score(fake).sum()
            outputs["wasserstein"] = (critic.score(real) - critic.score(fake)).sum()
            return loss

        return runner.run_clean_pass(compute_generator_loss, direction_losses, is_supervised_loss=False)

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[LoggingOutput]) -> None:
        super().reduce_metrics(logging_outputs)
        log_mean(logging_outputs, "wasserstein", denominator_key="nsentences", digits=4)

"""`--task lac`: translation with a critic, transfer from a parent, and validation by BLEU and chrF3."""

import json
import logging
from dataclasses import dataclass
from typing import Optional

import torch
from fairseq.criterions import FairseqCriterion
from fairseq.data import Dictionary
from fairseq.dataclass.configs import CheckpointConfig
from fairseq.logging import metrics
from fairseq.models import FairseqEncoderDecoderModel
from fairseq.optim import FairseqOptimizer
from fairseq.optim.amp_optimizer import AMPOptimizer
from fairseq.sequence_generator import SequenceGenerator
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from fairseq.trainer import Trainer
from sacrebleu.metrics import BLEUScore

from fairseq_advreg.checkpoint import Entry, RestoreContext, check_vocabularies, get_vocabularies
from fairseq_advreg.config import make_config_field
from fairseq_advreg.criterions.critic_trainer import CriticTrainer
from fairseq_advreg.criterions.task_adapter import StepResult
from fairseq_advreg.errors import InvalidConfigError
from fairseq_advreg.steps.batch import Sample
from fairseq_advreg.tasks.transfer import check_critic_config, transfer_critic, transfer_generator
from fairseq_advreg.utils import LoggingOutput, log_mean
from fairseq_advreg.validation import SUBWORD_MARKER, score_batch
from fairseq_advreg_tools.evaluation.metrics import compute_sentence_chrf3

logger = logging.getLogger(__name__)

SCORES = ("bleu", "chrf3")


@dataclass
class LacConfig(TranslationConfig):
    lac_transfer_critic: Optional[str] = make_config_field(None, "start from the critic in this checkpoint")
    lac_transfer_generator: Optional[str] = make_config_field(
        None, "start from the generator in this checkpoint"
    )
    eval_bleu_args: Optional[str] = make_config_field(
        '{"beam": 1, "max_len_a": 2, "max_len_b": 10}', "generation arguments for BLEU and chrF3, as JSON"
    )


def validate_lac_config(cfg: LacConfig) -> None:
    try:
        json.loads(cfg.eval_bleu_args or "")
    except ValueError as error:
        raise InvalidConfigError(
            f"--eval-bleu-args must be JSON, as in '{{\"beam\": 4}}': {error}"
        ) from error


@register_task("lac", dataclass=LacConfig)
class LacTask(TranslationTask):
    def __init__(self, cfg: LacConfig, src_dict: Dictionary, tgt_dict: Dictionary) -> None:
        validate_lac_config(cfg)
        cfg.eval_bleu = True
        super().__init__(cfg, src_dict, tgt_dict)
        self.critic_trainer: CriticTrainer | None = None

    def attach_critic_trainer(self, critic_trainer: CriticTrainer) -> None:
        self.critic_trainer = critic_trainer

    def optimizer_step(
        self, optimizer: FairseqOptimizer, model: FairseqEncoderDecoderModel, update_num: int
    ) -> None:
        """Step the generator, then the critic. A skipped update changes neither."""
        # fairseq gets here after an overflow only under --amp, whose scaler then skips and lowers its scale.
        scale = optimizer.scaler.get_scale if isinstance(optimizer, AMPOptimizer) else lambda: 1
        scale_before = scale()
        super().optimizer_step(optimizer, model, update_num)
        if self.critic_trainer and scale() >= scale_before:
            for name, mean in self.critic_trainer.update(seed=torch.initial_seed()).items():
                metrics.log_scalar(name, mean, round=4)

    def save_training_state(self, trainer: Trainer) -> Entry:
        with_optimizer = not trainer.cfg.checkpoint.no_save_optimizer_state
        return {"critic": self.critic_trainer.state_dict(with_optimizer)} if self.critic_trainer else {}

    def restore_training_state(self, trainer: Trainer, context: RestoreContext) -> None:
        """Load the critic from the run's checkpoint, or start a new run from the --lac-transfer-* parents."""
        _check_best_metric(trainer.cfg.checkpoint)
        advice = (
            "use another --save-dir, and --lac-transfer-generator or --lac-transfer-critic to start from it"
        )
        check_vocabularies(context, self, advice, strict=True)
        vocabularies, has_checkpoint = get_vocabularies(self), context.extra_state is not None
        is_resuming = has_checkpoint and (context.is_in_save_directory or not context.reset_optimizer)

        if self.cfg.lac_transfer_generator and not is_resuming:
            if has_checkpoint:
                raise InvalidConfigError(
                    f"--lac-transfer-generator and {context.path} both provide the generator; use only one"
                )
            transfer_generator(
                self.cfg.lac_transfer_generator, trainer.get_model(), trainer.cfg.model, vocabularies
            )

        if self.critic_trainer is None:
            if self.cfg.lac_transfer_critic:
                raise InvalidConfigError("--lac-transfer-critic needs --criterion wgan_gp_critic")
            return
        critic, saved = self.critic_trainer.critic.to(trainer.device), context.entry.get("critic")
        if saved and (is_resuming or not self.cfg.lac_transfer_critic):
            check_critic_config(saved["shape"], critic, context.path)
            self.critic_trainer.load_state_dict(saved, with_optimizer=not context.reset_optimizer)
            logger.info("restored the critic from %s", context.path)
        elif self.cfg.lac_transfer_critic:
            transfer_critic(self.cfg.lac_transfer_critic, critic, vocabularies)
            self.critic_trainer.is_trained = True

    def valid_step(
        self, sample: Sample, model: FairseqEncoderDecoderModel, criterion: FairseqCriterion
    ) -> StepResult:
        loss, sample_size, log = super().valid_step(sample, model, criterion)
        return loss, sample_size, log | {"chrf3": self._batch_chrf3}

    def _inference_with_bleu(
        self, generator: SequenceGenerator, sample: Sample, model: FairseqEncoderDecoderModel
    ) -> BLEUScore:
        """Return BLEU to the stock `valid_step`, and record chrF3 of the same translations."""
        batch = score_batch(
            self,
            generator,
            sample,
            model,
            subword_marker=self.cfg.eval_bleu_remove_bpe or SUBWORD_MARKER,
            is_tokenized=self.cfg.eval_tokenized_bleu or self.cfg.eval_bleu_detok == "space",
        )
        self._batch_chrf3 = sum(map(compute_sentence_chrf3, batch.hypotheses, batch.references))
        return batch.bleu

    def reduce_metrics(self, logging_outputs: list[LoggingOutput], criterion: FairseqCriterion) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        log_mean(logging_outputs, "chrf3", denominator_key="nsentences", digits=2)


def _check_best_metric(cfg: CheckpointConfig) -> None:
    metric = cfg.best_checkpoint_metric
    if metric not in SCORES and metric.lower().startswith(("bleu", "chrf")):
        raise InvalidConfigError(
            f"--best-checkpoint-metric {metric} is not logged; the scores are bleu and chrf3"
        )
    if metric in SCORES and not cfg.maximize_best_checkpoint_metric:
        raise InvalidConfigError(
            f"--best-checkpoint-metric {metric} needs --maximize-best-checkpoint-metric, "
            "or fairseq would keep the worst checkpoint"
        )

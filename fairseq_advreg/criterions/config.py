"""The flags of AdvT and VAT, which the criterions share."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Optional

import torch
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterionConfig
from fairseq.dataclass import ChoiceEnum
from omegaconf import II

from fairseq_advreg.adversary.methods import VAT, AdvT, Method
from fairseq_advreg.adversary.perturbation import PerturbationNorm
from fairseq_advreg.config import check_minimum, check_probability, make_config_field
from fairseq_advreg.errors import InvalidConfigError
from fairseq_advreg.ops.cpu_features import emulates_bf16
from fairseq_advreg.steps.training_step import StepOptions

logger = logging.getLogger(__name__)

# AdvT's direction is computed from the target, so a large perturbation leaks the target to the model.
DEFAULT_RELATIVE_EPSILON = {AdvT: 0.02, VAT: 0.05}
PAPER_EPSILON = 1.0

Position: Any = ChoiceEnum(["enc", "dec", "enc-dec"])
NormName: Any = ChoiceEnum(["relative", "sentence"])
Precision: Any = ChoiceEnum(["fp32", "bf16"])
CudaGraphs: Any = ChoiceEnum(["auto", "on", "off"])
Direction: Any = ChoiceEnum(["probe", "sampled"])
KlGradient: Any = ChoiceEnum(["perturbed", "both"])


@dataclass
class AdversarialConfig(LabelSmoothedCrossEntropyCriterionConfig):
    adv_position: Position = make_config_field("enc-dec", "which embeddings are perturbed")
    adv_epsilon: Optional[float] = make_config_field(
        None,
        f"norm of the perturbation (default: {DEFAULT_RELATIVE_EPSILON[AdvT]} for AdvT and "
        f"{DEFAULT_RELATIVE_EPSILON[VAT]} for VAT; {PAPER_EPSILON} with --adv-norm sentence)",
    )
    adv_norm: NormName = make_config_field(
        "relative",
        "what --adv-epsilon measures, for each sentence and side: a fraction of the L2 norm of its "
        "embeddings (relative), or the perturbation's own L2 norm, as in the paper (sentence)",
    )
    adv_weight: float = make_config_field(1.0, "weight of the adversarial term; 0 skips its passes")
    adv_kl_weight: float = make_config_field(
        0.0, "weight of a symmetric KL with the clean pass in AdvT's term"
    )
    adv_cutoff: float = make_config_field(
        0.0, "probability of zeroing a token's embedding in the perturbed pass"
    )
    vat_gradient: KlGradient = make_config_field("perturbed", "which passes a KL term sends gradient through")
    adv_start_update: int = make_config_field(0, "train without the adversarial term until this update")
    adv_precision: Precision = make_config_field("fp32", "bf16 trains under autocast, with fp32 weights")
    adv_stock_layers: bool = make_config_field(False, "train with the stock layers and optimizer")
    adv_cuda_graphs: CudaGraphs = make_config_field("auto", "compile the training step into a CUDA graph")
    fp16: bool = II("common.fp16")
    amp: bool = II("common.amp")
    max_tokens: Optional[int] = II("dataset.max_tokens")
    batch_size: Optional[int] = II("dataset.batch_size")


def validate_adversarial_config(cfg: AdversarialConfig, has_advt: bool, has_vat: bool) -> None:
    """Raise InvalidConfigError for an invalid value, or a flag of a term that the objective lacks."""
    check_minimum(cfg, 0, "adv_epsilon", "adv_weight", "adv_kl_weight", "adv_start_update")
    check_probability(cfg, "label_smoothing", "adv_cutoff")
    if cfg.adv_kl_weight and not has_advt:
        raise InvalidConfigError("--adv-kl-weight is part of AdvT's term, and this criterion has none")
    if str(cfg.vat_gradient) == "both" and not (has_vat or cfg.adv_kl_weight):
        raise InvalidConfigError("--vat-gradient both needs a KL term: VAT's, or AdvT's with --adv-kl-weight")
    if str(cfg.adv_precision) == "bf16" and True in (cfg.fp16, cfg.amp):
        raise InvalidConfigError("--adv-precision bf16 replaces --fp16 and --amp; use only one of them")


def create_step_options(cfg: AdversarialConfig) -> StepOptions:
    autocast_dtype = torch.bfloat16 if str(cfg.adv_precision) == "bf16" else None
    if autocast_dtype and emulates_bf16() and not torch.cuda.is_available():
        logger.warning("this CPU has no bf16 instructions, so --adv-precision fp32 is many times faster")
    # Outside fairseq's configuration tree, these two fields are unresolved interpolation strings.
    is_limited_by_tokens = isinstance(cfg.max_tokens, int) and cfg.batch_size is None
    return StepOptions(
        autocast_dtype=autocast_dtype,
        uses_stock_layers=cfg.adv_stock_layers,
        cuda_graphs=str(cfg.adv_cuda_graphs),
        token_limit=cfg.max_tokens if is_limited_by_tokens else None,
    )


def create_perturbation_norm(cfg: AdversarialConfig, method: type[Method]) -> PerturbationNorm:
    relative = str(cfg.adv_norm) == "relative"
    default = DEFAULT_RELATIVE_EPSILON[method] if relative else PAPER_EPSILON
    return PerturbationNorm(default if cfg.adv_epsilon is None else cfg.adv_epsilon, relative)


def create_advt_method(cfg: AdversarialConfig) -> AdvT:
    return AdvT(create_perturbation_norm(cfg, AdvT), cfg.adv_weight, cfg.adv_kl_weight)


@dataclass
class VatConfig(AdversarialConfig):
    vat_direction: Direction = make_config_field(
        "probe", "power iteration (probe), or the cross-entropy's gradient at labels drawn from the model"
    )
    vat_xi: Optional[float] = make_config_field(
        None, "norm of the probe, in the units of --adv-epsilon (default: the same)"
    )
    vat_iterations: int = make_config_field(1, "power iterations; 0 leaves the direction random")
    vat_with_advt: bool = make_config_field(False, "add the AdvT term too (VAT+AdvT)")


def validate_vat_config(cfg: VatConfig, has_advt: bool, has_vat: bool) -> None:
    validate_adversarial_config(cfg, has_advt, has_vat)
    check_minimum(cfg, 0, "vat_xi", "vat_iterations")
    if cfg.vat_xi == 0:
        raise InvalidConfigError("--vat-xi must be > 0: the KL has no gradient at the clean input")
    if str(cfg.vat_direction) == "sampled" and (cfg.vat_xi or cfg.vat_iterations != 1):
        raise InvalidConfigError("--vat-xi and --vat-iterations need --vat-direction probe")


def create_vat_methods(cfg: VatConfig) -> list[Method]:
    norm = create_perturbation_norm(cfg, VAT)
    xi = replace(norm, epsilon=cfg.vat_xi or norm.epsilon)
    vat = VAT(
        norm, cfg.adv_weight, xi, cfg.vat_iterations, samples_labels=str(cfg.vat_direction) == "sampled"
    )
    return [vat, create_advt_method(cfg)] if cfg.vat_with_advt else [vat]

"""`--criterion adv_ce`: adversarial training (AdvT)."""

from fairseq.criterions import register_criterion
from fairseq.tasks import FairseqTask

from fairseq_advreg.criterions.base import AdversarialCriterion, use_base_criterion_name
from fairseq_advreg.criterions.config import (
    AdversarialConfig,
    create_advt_method,
    validate_adversarial_config,
)


@use_base_criterion_name
@register_criterion("adv_ce", dataclass=AdversarialConfig)
class AdvCrossEntropyCriterion(AdversarialCriterion):
    def __init__(self, cfg: AdversarialConfig, task: FairseqTask) -> None:
        validate_adversarial_config(cfg, has_advt=True, has_vat=False)
        super().__init__(cfg, task, [create_advt_method(cfg)])

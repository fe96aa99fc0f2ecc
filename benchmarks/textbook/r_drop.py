"""fairseq's R-Drop in the plugin's bf16. fairseq's own `--bf16` needs a TPU. fairseq 0.12.2 has no R-Drop."""

from typing import Any

import torch
from fairseq.criterions import CRITERION_DATACLASS_REGISTRY, CRITERION_REGISTRY, register_criterion

STOCK_CRITERION_NAME = "label_smoothed_cross_entropy_with_rdrop"

if STOCK_CRITERION_NAME in CRITERION_REGISTRY:
    RDrop: Any = CRITERION_REGISTRY[STOCK_CRITERION_NAME]

    @register_criterion(
        f"{STOCK_CRITERION_NAME}_bf16", dataclass=CRITERION_DATACLASS_REGISTRY[STOCK_CRITERION_NAME]
    )
    class RDropUnderAutocast(RDrop):
        def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> Any:
            with torch.autocast(sample["target"].device.type, torch.bfloat16):
                return super().forward(model, sample, reduce)

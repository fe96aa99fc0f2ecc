"""Replace the classes of one model's modules, and of one optimizer, by their faster subclasses.

Assigning `__class__` keeps each parameter's identity, which the optimizer and a DDP wrapper already hold.
"""

from fairseq.models.lstm import LSTMDecoder
from fairseq.modules import FairseqDropout
from fairseq.optim import FairseqOptimizer
from fairseq.optim.adam import Adam
from torch import nn

from fairseq_advreg.acceleration.adam import FusedAdam
from fairseq_advreg.acceleration.dropout import BulkDropout
from fairseq_advreg.acceleration.lstm import FastLSTMDecoder
from fairseq_advreg.ops.linear import FastLinear

REPLACEMENTS: dict[type, type[nn.Module]] = {
    nn.Linear: FastLinear,
    FairseqDropout: BulkDropout,
    LSTMDecoder: FastLSTMDecoder,
}


def accelerate_modules(model: nn.Module) -> None:
    """Convert the modules of a model on the CPU, for the general step and for validation."""
    if not all(parameter.is_cpu for parameter in model.parameters()):
        return
    for module in model.modules():
        if type(module) in REPLACEMENTS:
            module.__class__ = REPLACEMENTS[type(module)]


def accelerate_optimizer(optimizer: FairseqOptimizer, includes_mixed_precision: bool = False) -> None:
    """Fuse fairseq's Adam. If `includes_mixed_precision`, also the one that --fp16 or --amp wraps."""
    if includes_mixed_precision:
        optimizer = getattr(optimizer, "fp32_optimizer", optimizer)
    adam = getattr(optimizer, "_optimizer", None)
    if type(adam) is Adam:
        adam.__class__ = FusedAdam

"""Patches to fairseq's optimizers."""

from collections.abc import Callable

from fairseq.optim.amp_optimizer import AMPOptimizer

from fairseq_advreg.patches.registry import create_wrapper_patch


def _step_with_scaler(_original: Callable, optimizer: AMPOptimizer) -> None:
    """Step the optimizer object that `clip_grad_norm` unscaled.

    fairseq passes the scaler that object's wrapper, so the gradient is divided by the loss scale twice.
    """
    optimizer.scaler.step(optimizer.optimizer)
    optimizer.scaler.update()


PATCHES = (
    create_wrapper_patch(
        "Unscale the gradient once under --amp", "all", (AMPOptimizer, "step", _step_with_scaler)
    ),
)

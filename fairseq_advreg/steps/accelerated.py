"""The accelerated step: another batch format, one flat gradient, and on a GPU one CUDA graph per shape."""

import copy
import logging
import math
import time
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from fairseq import utils
from fairseq.modules import FairseqDropout
from torch import Tensor, nn

from fairseq_advreg.adversary.losses import compute_cross_entropy
from fairseq_advreg.adversary.perturbation import TensorsBySide
from fairseq_advreg.models.pretrained_transformer import PretrainedEmbedding
from fairseq_advreg.ops.cuda_graphs import CaptureError, GraphedFunction, preserve_random_state
from fairseq_advreg.ops.flat_gradient import FlatGradient, compute_relative_error
from fairseq_advreg.ops.fusion import enable_fusion
from fairseq_advreg.steps.batch import EmbeddingPerturbation, Sample
from fairseq_advreg.steps.formats import BatchFormat
from fairseq_advreg.steps.general import Objective, Outputs, run_general_step
from fairseq_advreg.steps.runner import autocast

logger = logging.getLogger(__name__)

# Bounds on the relative error of the gradient against the stock model's, by the dtype of the matmuls.
TOLERANCES = {torch.float64: 1e-4, torch.float32: 5e-3, torch.float16: 0.05, torch.bfloat16: 0.2}
# Drops nothing, but unlike 0 it runs the kernels that training runs.
NEGLIGIBLE_DROPOUT_RATE = 1e-20
VERIFICATION_LOSS_SCALES = (1, 2**-4, 2**-8)  # the next is tried if the stock fp16 gradient overflows
CPU_VERIFICATION_SENTENCE_COUNT = 8
NET_INPUT_KEYS = {"src_tokens", "src_lengths", "prev_output_tokens"}


class AcceleratedStep:
    """Adds the objective's gradient to `gradient`. If that fails, it falls back to the general step.

    Args:
        model: Without a data-parallel wrapper. The caller reduces `gradient` over the ranks.
        compiler_backend: For `enable_fusion`, or None to run every operation eagerly.
    """

    def __init__(
        self,
        *,
        objective: Objective,
        model: Any,
        batch_format: BatchFormat,
        autocast_dtype: torch.dtype | None,
        compiler_backend: Any,
        uses_graphs: bool,
    ) -> None:
        self.objective, self.model, self.format = objective, model, batch_format
        self.autocast_dtype, self.compiler_backend = autocast_dtype, compiler_backend
        self.gradient = FlatGradient(_list_trainable_parameters(model))
        self.alias = _create_alias(model, {}).train()
        self._alias_parameters = _list_trainable_parameters(self.alias)
        self._is_verified = self.has_failed = False
        self._function: Callable[..., Outputs] = self.run_passes
        if uses_graphs:
            self._function = GraphedFunction(self.run_passes, self.gradient.buffer, batch_format.name)
        elif self.gradient.buffer.is_cpu:
            # Accumulating each weight gradient at once keeps it in the cache and frees its memory.
            for parameter, view in zip(self._alias_parameters, self.gradient.views, strict=True):
                parameter.grad = view

    def run(self, sample: Sample, loss_scale: Tensor) -> Outputs:
        """Add `loss_scale` times the gradient of the objective on `sample`."""
        self.gradient.attach()
        if not (self._is_verified or self.has_failed):
            self._verify(sample)
        # fairseq's NanDetector hooks every module to locate a non-finite value.
        if not (self.has_failed or self.model._forward_hooks):
            inputs, noise_tables = (
                self.format.create_inputs(self.alias, sample),
                self.objective.create_noise_tables(self.alias),
            )
            try:
                return self._function(inputs, noise_tables, loss_scale, self.objective.variant)
            except CaptureError as error:
                self._fall_back(f"capturing it raised {error}")
        return run_general_step(
            self.objective,
            self.model.train(),
            sample,
            self.autocast_dtype,
            lambda loss: (loss * loss_scale).backward(),
        )

    def run_passes(
        self, inputs: dict[str, Any], noise_tables: TensorsBySide, loss_scale: Tensor, _variant: Hashable
    ) -> Outputs:
        """The function that is captured. `_variant` selects the graph."""

        def backward(loss: Tensor) -> None:
            (loss * loss_scale).backward()
            if self._alias_parameters[0].grad is not self.gradient.views[0]:
                self.gradient.add([parameter.grad for parameter in self._alias_parameters])
                self.alias.zero_grad()

        with self._enable_fusion():
            batch = self.format.create_batch(self.alias, inputs)
            return self.objective.compute_objective(
                self.alias, batch, noise_tables, self.autocast_dtype, backward
            )

    def _enable_fusion(self) -> AbstractContextManager:
        return enable_fusion(self.compiler_backend) if self.compiler_backend else nullcontext()

    def _fall_back(self, reason: str) -> None:
        logger.warning(
            "using the general step instead of the %s: %s", self.format.name, " ".join(reason.split())[:500]
        )
        self.has_failed, self._function = True, self.run_passes  # frees the graphs
        self.alias.zero_grad()

    def _verify(self, sample: Sample) -> None:
        """Compare the gradient of the label-smoothed loss with the stock model's, with dropout off."""
        if set(sample["net_input"]) != NET_INPUT_KEYS:
            return self._fall_back(f"the batch has the inputs {sorted(sample['net_input'])}")
        buffer, start_time = self.gradient.buffer, time.perf_counter()
        if buffer.is_cpu:  # a whole batch would take longer than an update
            stride = math.ceil(len(sample["id"]) / CPU_VERIFICATION_SENTENCE_COUNT)
            sample = utils.apply_to_sample(lambda tensor: tensor[::stride].contiguous(), sample)
        if self.compiler_backend:
            logger.info("compiling the %s; later runs reuse torch's compilation cache", self.format.name)
        with preserve_random_state(buffer.device):
            try:
                error = self._measure_error(sample)
            except Exception as exception:
                if "out of memory" in str(exception):
                    raise  # the trainer skips the batch, and the next one is verified instead
                return self._fall_back(f"running it raised {type(exception).__name__}: {exception}")
        tolerance = TOLERANCES[self.autocast_dtype or buffer.dtype]
        if not error <= tolerance:
            return self._fall_back(
                f"its gradient has relative error {error:.2g}, above {tolerance}, against the stock model"
            )
        self._is_verified = True
        message = "using the %s: its gradient has relative error %.1e against the stock model (%.1f s)"
        logger.info(message, self.format.name, error, time.perf_counter() - start_time)

    def _measure_error(self, sample: Sample) -> float:
        model, device = _create_alias(self.model, {}).train(), self.gradient.buffer.device
        for module in model.modules():
            if isinstance(module, FairseqDropout) and module.p:
                module.p = NEGLIGIBLE_DROPOUT_RATE

        def compute_gradient(loss: Tensor) -> Tensor:
            gradients = torch.autograd.grad(loss, _list_trainable_parameters(model), materialize_grads=True)
            return torch.cat([gradient.flatten() for gradient in gradients])

        for scale in VERIFICATION_LOSS_SCALES:
            with autocast(device, self.autocast_dtype):
                net_output = model(**sample["net_input"])
            expected = compute_gradient(scale * self.objective.compute_loss(model, net_output, sample)[0])
            del net_output
            if expected.isfinite().all():
                break
        inputs = self.format.create_inputs(model, sample)
        with self._enable_fusion():
            batch = self.format.create_batch(model, inputs)
            with autocast(device, self.autocast_dtype):
                logits = batch.compute_logits(EmbeddingPerturbation((), {}))
            loss, _ = compute_cross_entropy(
                logits, batch.target.tokens, batch.target.is_token, self.objective.eps
            )
            return compute_relative_error(compute_gradient(scale * loss), expected)


def _list_trainable_parameters(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def _create_alias(module: Any, parameters: dict[Tensor, nn.Parameter]) -> Any:
    """Return a copy of `module` whose parameters are new autograd leaves on the same memory.

    torch's DDP keeps each parameter's gradient node on the default stream, where it cannot be captured.
    `parameters` collects the new leaves, so that tied weights stay tied.
    """
    if module is None:
        return None
    alias = copy.copy(module)
    alias._modules = {name: _create_alias(child, parameters) for name, child in module._modules.items()}
    if isinstance(module, PretrainedEmbedding):
        alias.network = module.network  # frozen, and transformers installs its own hooks on it once
    alias._parameters = {
        name: value
        if value is None
        else parameters.setdefault(value, nn.Parameter(value.detach(), value.requires_grad))
        for name, value in module._parameters.items()
    }
    return alias

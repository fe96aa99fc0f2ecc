"""Patches to training on several ranks."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from fairseq.distributed.legacy_distributed_data_parallel import LegacyDistributedDataParallel
from fairseq.distributed.utils import all_reduce
from fairseq.tasks.translation import TranslationTask
from fairseq.trainer import Trainer
from fairseq.utils import has_parameters

from fairseq_advreg.acceleration.optimizer import reduces_flat_gradient
from fairseq_advreg.patches.registry import create_wrapper_patch
from fairseq_advreg.utils import LoggingOutput, override_attribute


def disable_spawn_without_gpu(cfg: Any) -> None:
    """Make this process the rank. fairseq would spawn one per GPU, which is none, and exit with status 0."""
    if not torch.cuda.device_count():
        cfg.distributed_training.distributed_no_spawn = True


def _run_train_step(
    original: Callable, trainer: Trainer, samples: list[Any], *args: Any, **kwargs: Any
) -> Any:
    """Drop the dummy micro-batches of a rank that also has real ones.

    If its last micro-batch is a dummy, a rank reports a sample size of zero although its gradient counts.
    """
    if trainer.data_parallel_world_size > 1 and not _requires_sync_per_microbatch(trainer):
        samples = [sample for sample in samples if sample is not None and len(sample)] or samples[:1]
    return original(trainer, samples, *args, **kwargs)


def _requires_sync_per_microbatch(trainer: Trainer) -> bool:
    return (
        not isinstance(trainer.task, TranslationTask)  # other tasks' models may have layers that synchronize
        or has_parameters(trainer.get_criterion())
        or trainer.is_fsdp
        or trainer.tpu
        or getattr(trainer.cfg.model, "base_layers", 0) > 0
    )


def _disable_sync(_original: Callable, model: LegacyDistributedDataParallel) -> AbstractContextManager:
    """Replace `no_sync`, which leaves synchronization off permanently after an exception."""
    return override_attribute(model, "accumulate_grads", True)


def _sum_logging_outputs(
    original: Callable, trainer: Trainer, outputs: list[LoggingOutput], *totals: Any, ignore: bool = False
) -> Any:
    """Make every rank sum the same keys, also one that ran out of memory and has no output."""
    is_legacy_ddp = trainer.cfg.distributed_training.ddp_backend in ("legacy_ddp", "no_c10d")
    if is_legacy_ddp or reduces_flat_gradient(trainer._optimizer):
        outputs = _fill_missing_logging_outputs(outputs, trainer)
    return original(trainer, outputs, *totals, ignore=ignore)


def _fill_missing_logging_outputs(outputs: list[LoggingOutput], trainer: Trainer) -> list[LoggingOutput]:
    """Return zeros of another rank's types: fairseq sums device tensors and numbers separately."""
    group, device = trainer.data_parallel_process_group, trainer.device
    if not all_reduce(torch.tensor(float(not outputs), device=device), group):
        return outputs
    first = outputs[0] if outputs else {}
    schema = {
        key: torch.is_tensor(value) and value.device.type == device.type for key, value in first.items()
    }
    schemas: list[Any] = [None] * trainer.data_parallel_world_size
    torch.distributed.all_gather_object(schemas, schema, group)
    zero = torch.zeros((), device=device)
    return outputs or [{key: zero if is_tensor else 0 for key, is_tensor in max(schemas, key=len).items()}]


PATCHES = (
    create_wrapper_patch(
        "Count every sentence of an epoch's last update, on several ranks with --update-freq",
        "all",
        (Trainer, "train_step", _run_train_step),
    ),
    create_wrapper_patch(
        "Keep legacy_ddp ranks synchronized after one of them runs out of memory",
        "all",
        (LegacyDistributedDataParallel, "no_sync", _disable_sync),
        (Trainer, "_fast_stat_sync_sum", _sum_logging_outputs),
    ),
)

"""Patches to batching and to the data loader."""

import atexit
import functools
import multiprocessing
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from fairseq.data import FairseqDataset, data_utils
from fairseq.data.iterators import BackgroundConsumer, EpochBatchIterator
from fairseq.tasks import FairseqTask

from fairseq_advreg.patches.registry import Patch, create_wrapper_patch, wrap_attribute
from fairseq_advreg.utils import override_attribute
from fairseq_advreg_tools.batching import keep_last_batch

SHUTDOWN_TIMEOUT_SECONDS = 5  # in case a data worker has died


def _wrap_batch_by_size() -> None:
    """Keep the last batch, also without the start-up hook. Its wrapper is replaced, so that there is one."""
    if getattr(data_utils.batch_by_size, "func", None) is keep_last_batch:
        data_utils.batch_by_size = data_utils.batch_by_size.args[0]
    wrap_attribute(data_utils, "batch_by_size", keep_last_batch)


def _get_batch_iterator(
    original: Callable, task: FairseqTask, dataset: FairseqDataset, *args: Any, **options: Any
) -> EpochBatchIterator:
    """Form batches with the seed of epoch 1.

    fairseq forms them once, from a seed that includes the epoch at start-up. A resumed run would regroup its
    sentences, and repeat some and skip others for the rest of that epoch.
    """
    epoch = options.get("epoch", 1)  # the trainer passes every argument by keyword
    is_formed_once = not (options.get("disable_iterator_cache") or options.get("update_epoch_batch_itr"))
    is_new = task.can_reuse_epoch_itr(dataset) and dataset not in task.dataset_to_epoch_iter
    if not (epoch > 1 and is_formed_once and is_new):
        return original(task, dataset, *args, **options)
    batches = original(task, dataset, *args, **options | {"epoch": 1})
    batches.epoch = epoch
    return batches


def _get_iterator_for_epoch(
    original: Callable, batches: EpochBatchIterator, *args: Any, **kwargs: Any
) -> Any:
    """Fork the data workers. Under "forkserver", each spends seconds importing torch and fairseq."""
    loader: Any = torch.utils.data.DataLoader
    if batches.num_workers and multiprocessing.get_start_method() == "forkserver":
        loader = functools.partial(loader, multiprocessing_context="fork")
    with override_attribute(torch.utils.data, "DataLoader", loader):
        return original(batches, *args, **kwargs)


def stop_prefetching() -> None:
    """Stop the prefetch threads. If Python kills one inside a torch call at exit, the process aborts."""
    deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
    for thread in threading.enumerate():
        if isinstance(thread, BackgroundConsumer):
            thread._max_len = 0
            while thread.is_alive() and time.monotonic() < deadline:
                with suppress(queue.Empty):
                    thread._queue.get(timeout=0.01)  # it may be blocked on a full queue


def _register_exit_handler() -> None:
    atexit.register(stop_prefetching)


PATCHES = (
    Patch("Keep the last batch", "after 0.12.2", _wrap_batch_by_size),
    create_wrapper_patch(
        "Give a resumed run the batches that it began with",
        "after 0.12.2",
        (FairseqTask, "get_batch_iterator", _get_batch_iterator),
    ),
    create_wrapper_patch(
        "Start data workers without importing fairseq again",
        "all, on Python 3.14+",
        (EpochBatchIterator, "_get_iterator_for_epoch", _get_iterator_for_epoch),
    ),
    Patch("Stop the prefetch thread before Python exits", "all", _register_exit_handler),
)

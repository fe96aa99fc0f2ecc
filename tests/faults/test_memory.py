"""Memory does not grow between updates. UPDATES sets the length of the run."""

import gc
import json
import os
import resource
import sys

import pytest
import torch
from fairseq.trainer import Trainer

from fairseq_advreg.ops.linear import linear
from tests.helpers.forked_training import CRITERION_FLAGS, FORKSERVER_CONTEXT, train_and_get_state

UPDATE_COUNT = int(os.environ.get("UPDATES", 100))
# Five updates per epoch.
EPOCH_FLAGS = (
    "--train-subset test --max-tokens 100000 --batch-size 24 --validate-interval 5 --save-interval 5"
)


def get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def print_memory_every_quarter():
    original_train_step = Trainer.train_step

    def train_step(trainer, samples):
        log = original_train_step(trainer, samples)
        if trainer.get_num_updates() % (UPDATE_COUNT // 4) == 0:
            gc.collect()
            tensor_count = sum(issubclass(type(value), torch.Tensor) for value in gc.get_objects())
            print("memory", json.dumps([tensor_count, get_peak_megabytes()]))
        return log

    Trainer.train_step = train_step


@pytest.mark.parametrize("criterion", CRITERION_FLAGS)
def test_training_memory_stays_constant(data_directory, tmp_path, criterion):
    flags = f"{CRITERION_FLAGS[criterion]} {EPOCH_FLAGS} --dropout 0.2 --max-update {UPDATE_COUNT}"
    train_and_get_state(data_directory, tmp_path, flags, print_memory_every_quarter)
    lines = (tmp_path / "run.log").read_text().splitlines()
    tensor_counts, megabytes = zip(
        *(json.loads(line[7:]) for line in lines if line.startswith("memory ")), strict=True
    )
    assert len(tensor_counts) == 4
    assert tensor_counts[-1] <= tensor_counts[0] + 20  # prefetched batches
    assert megabytes[-1] <= 1.03 * megabytes[0]


def measure_growth_over_new_shapes():
    weight, peaks = torch.ones(256, 256), []
    for row_count in range(700, 100, -1):
        linear(torch.ones(row_count, 256), weight)
        peaks.append(get_peak_megabytes())
    return peaks[-1] - peaks[100]


def test_kernel_cache_is_bounded_when_shapes_vary():
    with FORKSERVER_CONTEXT.Pool(1) as pool:
        assert pool.apply(measure_growth_over_new_shapes) < 15

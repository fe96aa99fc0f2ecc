import argparse
import os
import sys

import numpy as np
import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.data import ListDataset, data_utils, iterators
from fairseq.optim.sgd import SGD
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_advreg.patches import PATCHES
from fairseq_advreg.patches.data_loading import stop_prefetching
from fairseq_advreg.patches.registry import apply_patches, wrap_attribute
from tests.helpers import factories


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    lengths=st.lists(st.integers(1, 20), max_size=60),
    max_tokens=st.integers(20, 300),
    multiple=st.sampled_from([1, 2, 8]),
    as_vector=st.booleans(),
)
def test_batch_by_size_keeps_every_sentence(lengths, max_tokens, multiple, as_vector):
    order = np.argsort(lengths, kind="stable")
    batches = data_utils.batch_by_size(
        iter(order),
        lengths.__getitem__,
        num_tokens_vec=np.array(lengths, dtype=np.int64)[order] if as_vector else None,
        max_tokens=max_tokens,
        required_batch_size_multiple=multiple,
    )
    assert [index for batch in batches for index in batch] == list(order)
    assert all(len(batch) * max(lengths[index] for index in batch) <= max_tokens for batch in batches)


def test_safe_loader_accepts_fairseq_checkpoint_types(tmp_path):
    arguments = argparse.Namespace(arch="lstm")
    torch.save([arguments, np.array([1, 2]), np.array([0.5]), np.int64(3), np.float64(4)], tmp_path / "a.pt")
    loaded = torch.load(tmp_path / "a.pt", weights_only=True)
    assert loaded[0] == arguments
    assert [value.tolist() for value in loaded[1:]] == [[1, 2], [0.5], 3, 4]


def test_checkpoint_loader_rejects_executable_pickle(tmp_path):
    class ExecutablePickle:
        def __reduce__(self):
            return print, ("hello",)

    torch.save({"model": ExecutablePickle()}, tmp_path / "a.pt")
    with pytest.raises(ValueError, match="could run code"):
        checkpoint_utils.load_checkpoint_to_cpu(str(tmp_path / "a.pt"))


def test_post_norm_encoder_decodes_padded_batch():
    (_, trained), (_, loaded) = (factories.build_model(dtype=torch.float32) for _ in range(2))
    # 0.12.2 takes its fused path only in a model that was loaded and has never trained.
    loaded.load_state_dict(trained.state_dict())
    inputs = factories.create_batch()["net_input"]
    expected = trained(**inputs)[0]
    with torch.no_grad():
        torch.testing.assert_close(loaded.eval()(**inputs)[0], expected)


def test_stop_prefetching_ends_thread_when_batches_remain():
    batches = iterators.BufferedIterator(2, range(10**9))
    next(batches)
    assert batches._consumer.is_alive()
    stop_prefetching()
    assert not batches._consumer.is_alive()


def test_failed_save_raises_original_error_and_keeps_previous_file(tmp_path):
    path = tmp_path / "checkpoint_last.pt"
    checkpoint_utils.torch_persistent_save({"epoch": 1}, str(path))
    with pytest.raises(TypeError, match="pickle"):
        checkpoint_utils.torch_persistent_save({"epoch": (n for n in [2])}, str(path))
    assert torch.load(path) == {"epoch": 1}
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere Python has never forked by default")
def test_data_worker_is_forked(monkeypatch):
    monkeypatch.setenv("PYTHONWARNINGS", "")  # fairseq sets it, and later tests' commands would inherit that

    def collate(numbers):  # a local function, which cannot be pickled for a spawned worker
        return os.getpid(), [int(number) for number in numbers]

    batches = iterators.EpochBatchIterator(ListDataset(range(3)), collate, [[0, 1], [2]], num_workers=1)
    workers, contents = zip(*batches.next_epoch_itr(shuffle=False), strict=True)
    assert contents == ([0, 1], [2])
    assert os.getpid() not in workers


def test_apply_patches_is_idempotent():
    patched_function = data_utils.batch_by_size
    apply_patches(PATCHES)
    assert data_utils.batch_by_size is patched_function


def test_second_wrapper_of_one_attribute_raises():
    with pytest.raises(RuntimeError, match="already has a wrapper"):
        wrap_attribute(data_utils, "batch_by_size", lambda original: original())


@pytest.mark.parametrize("max_norm", [0, 0.5])
def test_amp_step_matches_fp32_step(max_norm):
    def run_update(uses_amp):
        weight = torch.nn.Parameter(torch.ones(3))
        optimizer = SGD(argparse.Namespace(lr=[0.1], momentum=0, weight_decay=0), [weight])
        if uses_amp:
            optimizer = factories.create_amp_optimizer(128, fp32_optimizer=optimizer)
        optimizer.backward(weight.square().sum())
        optimizer.clip_grad_norm(max_norm)
        optimizer.step()
        return weight

    torch.testing.assert_close(run_update(uses_amp=True), run_update(uses_amp=False))

"""An update that overflows or runs out of memory, in fairseq's own trainer, changes no state."""

from functools import partial

import pytest
import torch
from fairseq.trainer import Trainer

from tests.helpers.forked_training import CRITERION_FLAGS, assert_identical, train_and_get_state

UPDATE_FLAGS = "--dropout 0.2 --update-freq 2 --max-update 3 --disable-validation --no-save"
FP16_FLAGS = "--fp16 --memory-efficient-fp16 --fp16-init-scale 1"
# The backward calls of two micro-batches. The packed step makes one more, to read the loss scale.
PASS_COUNTS = {"adv_ce": 6, "vat_kl": 8, "wgan_gp_critic": 2}


def inject_out_of_memory(loss):
    """Make the backward pass of `loss` raise after part of it has run."""

    def raise_out_of_memory(_):
        raise RuntimeError("out of memory")

    node = loss.grad_fn
    for _ in range(12):
        node = next((child for child, _ in node.next_functions if child and child.next_functions), node)
    node.register_prehook(raise_out_of_memory)
    return loss


def inject_overflow(loss):
    return loss * torch.inf


def list_hooks_and_overrides(trainer):
    return [
        (
            len(module._forward_hooks) + len(module._forward_pre_hooks),
            [name for name, value in vars(module).items() if callable(value)],
            [parameter.requires_grad for parameter in module.parameters(recurse=False)],
        )
        for module in trainer.get_model().modules()
    ]


def inject_faults_in_second_update(fault, pass_count):
    """Attempt the second update with `fault` in each of its `pass_count` backward passes, then without."""
    original_train_step, original_backward = Trainer.train_step, torch.Tensor.backward
    torch.Tensor.cuda = torch.Tensor.cpu  # fairseq's handler of overflows calls it

    def attempt_update(trainer, samples, failing_pass):
        calls = iter(range(100))
        torch.Tensor.backward = lambda loss: original_backward(
            fault(loss) if next(calls) == failing_pass else loss
        )
        assert original_train_step(trainer, samples) is None
        torch.Tensor.backward = original_backward
        assert not any(p.grad is not None and p.grad.any() for p in trainer.model.parameters())
        if fault is inject_overflow:
            assert trainer.optimizer.scaler.loss_scale == 0.5
            trainer.optimizer.scaler.loss_scale = 1

    def train_step(trainer, samples):
        if trainer.get_num_updates() == 1:
            initial_state = list_hooks_and_overrides(trainer)
            for failing_pass in range(pass_count):
                attempt_update(trainer, samples, failing_pass)
                assert list_hooks_and_overrides(trainer) == initial_state
        return original_train_step(trainer, samples)

    Trainer.train_step = train_step


@pytest.mark.parametrize(
    ("fault", "precision", "expected_message"),
    [
        (inject_out_of_memory, "", "recover from OOM"),
        (inject_overflow, FP16_FLAGS, "gradient overflow detected"),
    ],
    ids=["out of memory", "overflow"],
)
@pytest.mark.parametrize("criterion", CRITERION_FLAGS)
def test_skipped_update_changes_no_state(
    data_directory, tmp_path, criterion, fault, precision, expected_message
):
    flags, pass_count = f"{CRITERION_FLAGS[criterion]} {UPDATE_FLAGS} {precision}", PASS_COUNTS[criterion]
    faulty = train_and_get_state(
        data_directory, tmp_path / "faulty", flags, partial(inject_faults_in_second_update, fault, pass_count)
    )
    assert (tmp_path / "faulty/run.log").read_text().count(expected_message) == pass_count
    assert_identical(faulty, train_and_get_state(data_directory, tmp_path / "expected", flags))

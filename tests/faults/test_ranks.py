"""Two real ranks under both DDP backends, against one process on the same batches."""

import socket

import fairseq
import pytest
import torch

from fairseq_advreg.criterions.base import AdversarialCriterion
from tests.helpers import factories
from tests.helpers.commands import parse_log_records
from tests.helpers.forked_training import (
    CRITERION_FLAGS,
    start_training,
    train_and_get_state,
    train_two_ranks,
    use_loopback_interface,
)

# Seven batches, the last of 5 sentences, so an epoch's last update has a dummy batch.
EPOCH_FLAGS = "--train-subset test --max-tokens 100000 --batch-size 16 --max-epoch 2 --disable-validation"
# A large epsilon keeps Adam from amplifying rounding errors, and from hiding a wrong scale.
EPOCH_FLAGS += " --adam-eps 1e-2"


def get_flags(criterion):
    return f"{CRITERION_FLAGS[criterion]} {EPOCH_FLAGS}" + " --critic-lr 1e-6" * (
        criterion == "wgan_gp_critic"
    )


def use_same_noise_on_every_rank():
    AdversarialCriterion._get_noise_seed = lambda criterion: criterion.update_num


def flatten_first_moments(state, key):
    return torch.cat(
        [
            moments["exp_avg"].flatten()
            for _, moments in sorted(state[key].items())
            if moments["exp_avg"].any()
        ]
    )


def get_backend_flags(name):
    # fairseq 0.12.2 has unused parameters in its encoder layers.
    return f"--ddp-backend {name}" + " --find-unused-parameters" * (fairseq.__version__ == "0.12.2")


@pytest.mark.parametrize(("ddp", "update_freq"), [("legacy_ddp", 1), ("pytorch_ddp", 1), ("pytorch_ddp", 2)])
@pytest.mark.parametrize("criterion", CRITERION_FLAGS)
def test_two_ranks_match_one_process(data_directory, tmp_path, criterion, ddp, update_freq):
    flags, setup_hook = get_flags(criterion), use_same_noise_on_every_rank
    distributed_state = train_two_ranks(
        data_directory,
        tmp_path / "two",
        f"{flags} {get_backend_flags(ddp)} --update-freq {update_freq}",
        setup_hook,
    )
    single_state = train_and_get_state(
        data_directory, tmp_path / "one", f"{flags} --update-freq {2 * update_freq}", setup_hook
    )
    assert distributed_state["updates"] == single_state["updates"]
    torch.testing.assert_close(distributed_state["weights"], single_state["weights"], rtol=0, atol=1e-5)
    for key in {"moments", "critic_moments"} & set(single_state):
        assert (
            factories.compute_relative_error(
                flatten_first_moments(distributed_state, key), flatten_first_moments(single_state, key)
            )
            < 1e-3
        )
    epoch = parse_log_records((tmp_path / "two/rank0.log").read_text(), "train")[0]
    assert float(epoch["train_bsz"]) * int(epoch["train_num_updates"]) == pytest.approx(101, abs=0.3)


@pytest.mark.parametrize(
    ("criterion", "flags"),
    [
        ("vat_kl", "--vat-with-advt --decoder-layerdrop 0.5 --find-unused-parameters"),
        ("vat_kl", "--adv-start-update 2 --adv-position dec"),
        ("wgan_gp_critic", "--lac-perturbation vat --vat-with-advt --critic-steps 2 --critic-norm batch"),
        ("wgan_gp_critic", "--lac-no-attention --lac-cell rnn"),
    ],
)
def test_torch_ddp_ranks_stay_synchronized_with_dropout(data_directory, tmp_path, criterion, flags):
    flags = f"{get_flags(criterion)} {get_backend_flags('pytorch_ddp')} --dropout 0.2 {flags}"
    assert train_two_ranks(data_directory, tmp_path, flags)["updates"] == 8


def inject_out_of_memory_on_rank_1():
    original_backward, calls = torch.Tensor.backward, []

    def backward(*args, **kwargs):
        calls.append(1)
        if len(calls) == 1 and torch.distributed.get_rank() == 1:
            raise RuntimeError("out of memory")
        original_backward(*args, **kwargs)

    torch.Tensor.backward = backward


@pytest.mark.parametrize("update_freq", [1, 2])
@pytest.mark.parametrize("criterion", CRITERION_FLAGS)
def test_ranks_continue_when_one_runs_out_of_memory(data_directory, tmp_path, criterion, update_freq):
    flags = f"{get_flags(criterion)} --ddp-backend legacy_ddp --update-freq {update_freq}"
    if criterion == "adv_ce" and update_freq == 1:
        flags += " --heartbeat-timeout 60"  # adds a wrapper around legacy_ddp's
    if criterion == "vat_kl" and update_freq == 1:
        flags += " --ddp-backend pytorch_ddp"  # the packed step recovers under this back end too
    assert (
        train_two_ranks(data_directory, tmp_path, flags, inject_out_of_memory_on_rank_1)["updates"]
        == 8 / update_freq
    )
    assert "recover from OOM" in (tmp_path / "rank1.log").read_text()


def mock_two_gpus():
    torch.cuda.device_count = lambda: 2


def test_spawned_ranks_load_plugin(data_directory, tmp_path):
    """fairseq's default on several GPUs: the ranks get the settings as a pickle, in a new interpreter."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
    flags = (
        f"{get_flags('wgan_gp_critic')} --ddp-backend legacy_ddp --distributed-backend gloo "
        f"--distributed-world-size 2 --distributed-init-method {address}"
    )
    process = start_training(data_directory, tmp_path, flags, use_loopback_interface, mock_two_gpus)
    process.join(600)
    assert process.exitcode == 0, process.log.read_text()[-3000:]
    saved = torch.load(tmp_path / "checkpoint_last.pt")
    assert saved["optimizer_history"][-1]["num_updates"] == 8
    assert saved["extra_state"]["fairseq_advreg"]["critic"]["optimizer"]

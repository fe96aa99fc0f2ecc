"""fairseq-train on a GPU, in each precision."""

import pytest
import torch

from tests.helpers import factories
from tests.helpers.commands import (
    LOOPBACK_INTERFACE,
    PLUGIN_FLAGS,
    SMALL_TRANSFORMER,
    load_checkpoint,
    parse_log_records,
    start_command,
    wait_for_output,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

COMMON_FLAGS = "--optimizer adam --lr 3e-3 --max-tokens 800 --log-format json --num-workers 0"
VAT_FLAGS = f"{SMALL_TRANSFORMER} --criterion vat_kl --vat-with-advt"
THREE_UPDATES = "--dropout 0 --fp16 --max-update 3 --lr 1e-4"
LAC_FLAGS = "--task lac --criterion wgan_gp_critic --lac-perturbation vat"


def start_training(data_directory, directory, flags):
    command = "fairseq-train", data_directory / "bin", *PLUGIN_FLAGS, "--save-dir", directory, COMMON_FLAGS
    if "label_smoothed_cross_entropy" not in flags:
        flags += " --adv-cuda-graphs on"
    return start_command(*command, "--distributed-world-size 1", flags, GLOO_SOCKET_IFNAME=LOOPBACK_INTERFACE)


def get_first_moments(directory):
    state = load_checkpoint(directory)["last_optimizer_state"]["state"]
    return torch.cat([moments["exp_avg"].flatten() for _, moments in sorted(state.items())])


@pytest.mark.parametrize(
    ("flags", "step"),
    [
        (f"{VAT_FLAGS} --fp16 --fp16-init-scale 4096 --store-ema --attention-dropout 0.1", "packed"),
        (f"{VAT_FLAGS} --amp --update-freq 2", "packed"),
        (f"{VAT_FLAGS} --adv-precision bf16 --batch-size 48 --adv-start-update 3", "packed"),
        (f"{VAT_FLAGS} --memory-efficient-fp16", "packed"),
        (f"{factories.ARCHITECTURES['rnnsearch']} {LAC_FLAGS} --fp16", "bucketed"),
        (f"{factories.ARCHITECTURES['rnnsearch']} {LAC_FLAGS} --adv-precision bf16", "bucketed"),
        (f"{factories.ARCHITECTURES['lstm']} {LAC_FLAGS} --fp16", "general"),
    ],
    ids=["fp16", "amp", "bf16", "memory-efficient", "rnnsearch-fp16", "rnnsearch-bf16", "lstm"],
)
def test_training_on_cuda_lowers_loss_after_resume(data_directory, tmp_path, flags, step):
    outputs = [
        wait_for_output(start_training(data_directory, tmp_path, f"{flags} --max-epoch {epoch}"))
        for epoch in (2, 3)
    ]
    assert all(
        f"using the {step} step:" in output and "capturing it raised" not in output for output in outputs
    )
    losses = [float(parse_log_records(output, "valid")[-1]["valid_loss"]) for output in outputs]
    assert losses[1] < losses[0]


def test_flat_fp16_update_on_cuda_matches_stock_update(data_directory, tmp_path):
    flags = f"{SMALL_TRANSFORMER} --fp16-init-scale 4 --clip-norm 0.5 {THREE_UPDATES}"
    criterions = {"stock": "label_smoothed_cross_entropy", "packed": "adv_ce --adv-weight 0"}
    processes = [
        start_training(data_directory, tmp_path / name, f"{flags} --criterion {value}")
        for name, value in criterions.items()
    ]
    stock, packed = (parse_log_records(wait_for_output(process), "train")[0] for process in processes)
    for key in ("train_loss", "train_gnorm", "train_clip", "train_loss_scale"):
        assert float(packed[key]) == pytest.approx(float(stock[key]), rel=0.01)
    assert (
        factories.compute_relative_error(*(get_first_moments(tmp_path / name) for name in criterions)) < 0.03
    )


@pytest.mark.parametrize("backend", ["pytorch_ddp", "legacy_ddp"])
def test_two_ranks_on_one_cuda_device_match_one_process(data_directory, tmp_path, backend):
    flags = f"{SMALL_TRANSFORMER} --criterion adv_ce --fp16-init-scale 1 {THREE_UPDATES}"
    distributed_flags = (
        f"--distributed-world-size 2 --distributed-no-spawn --distributed-backend gloo --device-id 0 "
        f"--distributed-init-method {(tmp_path / 'rendezvous').as_uri()} --ddp-backend {backend}"
    )
    processes = [
        start_training(
            data_directory, tmp_path / "two", f"{flags} {distributed_flags} --distributed-rank {rank}"
        )
        for rank in (0, 1)
    ]
    processes.append(start_training(data_directory, tmp_path / "one", f"{flags} --update-freq 2"))
    first_rank, *_ = map(wait_for_output, processes)
    assert "captured CUDA graph" in first_rank
    assert (
        factories.compute_relative_error(*(get_first_moments(tmp_path / name) for name in ("two", "one")))
        < 0.03
    )

"""Run fairseq's commands in forked processes, which skip the imports and can run setup hooks first."""

import logging
import multiprocessing
import os
import sys
from importlib import import_module

import torch
from fairseq.models import distributed_fairseq_model
from fairseq.trainer import Trainer
from fairseq_cli import train as train_command

from tests.helpers import factories
from tests.helpers.commands import (
    LOOPBACK_INTERFACE,
    PLUGIN_FLAGS,
    TRAINING_FLAGS,
    filter_used_weights,
    split_arguments,
)

FORKSERVER_CONTEXT = multiprocessing.get_context("forkserver")
FORKSERVER_CONTEXT.set_forkserver_preload([__name__, "torch._dynamo"])  # optimizers import it, which is slow

TRANSFORMER_FLAGS = factories.ARCHITECTURES["transformer"]
CRITERION_FLAGS = {
    "adv_ce": f"{TRANSFORMER_FLAGS} --criterion adv_ce --adv-epsilon 0.3",
    "vat_kl": f"{TRANSFORMER_FLAGS} --criterion vat_kl --adv-epsilon 0.3",
    "wgan_gp_critic": f"{factories.ARCHITECTURES['rnnsearch']} --task lac --criterion wgan_gp_critic "
    '--critic-blocks 1 --eval-bleu-args \'{"beam": 1, "max_len_b": 2}\'',
}


def start_training(data_directory, directory, flags, *setup_hooks, name="run"):
    """Fork fairseq-train after `setup_hooks`. Output goes to `name`.log, the final state to `name`.state."""
    directory.mkdir(exist_ok=True)
    arguments = split_arguments(
        "fairseq-train", data_directory / "bin", *PLUGIN_FLAGS, "--save-dir", directory, TRAINING_FLAGS, flags
    )
    process = FORKSERVER_CONTEXT.Process(
        target=_run_training_command, args=(arguments, directory / name, setup_hooks)
    )
    process.start()
    process.log, process.state_path = directory / f"{name}.log", directory / f"{name}.state"
    return process


def wait_for_training(process, succeeds=True):
    """Return the trainer's final state, or the last line of output if `succeeds` is false."""
    output = _wait_for_output(process, succeeds)
    return torch.load(process.state_path) if succeeds else output.splitlines()[-1]


def train_and_get_state(data_directory, directory, flags, *setup_hooks, succeeds=True):
    return wait_for_training(start_training(data_directory, directory, flags, *setup_hooks), succeeds)


def train_and_read_log(data_directory, directory, flags):
    """Return the output of fairseq-train, like `commands.run_training` but without the import time."""
    train_and_get_state(data_directory, directory, flags)
    return (directory / "run.log").read_text()


def run_decoding(command, data_directory, checkpoint, *flags):
    """Return the output of `command`, which is fairseq-generate or fairseq-interactive."""
    log_path = checkpoint.with_name("decoding.log")
    arguments = split_arguments(command, data_directory / "bin", *PLUGIN_FLAGS, "--path", checkpoint, *flags)
    process = FORKSERVER_CONTEXT.Process(target=_run_decoding_command, args=(arguments, log_path))
    process.start()
    process.log = log_path
    return _wait_for_output(process)


def use_loopback_interface():
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK_INTERFACE


def enable_torch_ddp_on_cpu():
    """Drop the GPU device ids that fairseq always passes to torch's DDP."""
    original_class = distributed_fairseq_model.DistributedDataParallel
    distributed_fairseq_model.DistributedDataParallel = lambda device_ids, output_device, **kwargs: (
        original_class(**kwargs)
    )


def train_two_ranks(data_directory, directory, flags, *setup_hooks):
    """Check that both ranks end in the same state, and return it. Rank 0 logs to rank0.log."""
    rendezvous_file = directory / "rendezvous"
    rendezvous_file.unlink(missing_ok=True)
    distributed_flags = (
        f"--distributed-world-size 2 --distributed-backend gloo "
        f"--distributed-init-method {rendezvous_file.as_uri()}"
    )
    setup_hooks = (use_loopback_interface, enable_torch_ddp_on_cpu, *setup_hooks)
    ranks = [
        start_training(
            data_directory,
            directory,
            f"{flags} {distributed_flags} --distributed-rank {rank}",
            *setup_hooks,
            name=f"rank{rank}",
        )
        for rank in (0, 1)
    ]
    try:
        first, second = map(wait_for_training, ranks)
    finally:
        for rank in ranks:
            rank.kill()
    assert_identical(first, second)
    return first


def get_trainer_state(trainer):
    """Return every weight and optimizer moment, including the critic's."""
    state = {
        "updates": trainer.get_num_updates(),
        "lr": trainer.get_lr(),
        "weights": filter_used_weights(trainer.get_model().state_dict()),
        "moments": trainer.optimizer.state_dict()["state"],
    }
    if critic_trainer := getattr(trainer.task, "critic_trainer", None):
        saved = critic_trainer.state_dict(with_optimizer=True)
        state |= {"critic_weights": dict(saved["weights"]), "critic_moments": saved["optimizer"]}
    return state


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def _wait_for_output(process, succeeds=True):
    process.join(600)
    process.kill()
    output = process.log.read_text()
    assert process.exitcode == (0 if succeeds else 1), output[-3000:]
    return output


def _redirect_output(log_path):
    with log_path.open("w") as file:
        os.dup2(file.fileno(), 1), os.dup2(file.fileno(), 2)
    logging.basicConfig(force=True, level="INFO", format="%(levelname)s | %(name)s | %(message)s")
    sys.stdout.reconfigure(line_buffering=True)


def _run_decoding_command(arguments, log_path):
    sys.argv = arguments
    _redirect_output(log_path)
    import_module(arguments[0].replace("fairseq-", "fairseq_cli.")).cli_main()


def _run_training_command(arguments, stem, setup_hooks):
    sys.argv = arguments
    _redirect_output(stem.with_suffix(".log"))
    trainers = []
    train_command.Trainer = lambda *args: trainers.append(Trainer(*args)) or trainers[0]
    for setup_hook in setup_hooks:
        setup_hook()
    train_command.cli_main()
    for trainer in trainers:  # none if this process only spawned the ranks
        torch.save(get_trainer_state(trainer), stem.with_suffix(".state"))

"""torch's DDP is the default on GPUs. It reduces inside backward passes, so their order matters."""

import os

import pytest
import torch
from fairseq.distributed import ModuleProxyWrapper
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

from tests.helpers import factories
from tests.helpers.commands import LOOPBACK_INTERFACE
from tests.helpers.forked_training import FORKSERVER_CONTEXT

GENERAL_STEP = {"vat_with_advt": True, "adv_epsilon": 0.3, "adv_stock_layers": True}
SHARDS = [[(0, 1), (2, 3)], [(4, 5), (6,)]]  # each rank's micro-batches


def accumulate_gradient(task, model, criterion, micro_batches):
    first, last = micro_batches
    with model.no_sync() if isinstance(model, ModuleProxyWrapper) else torch.enable_grad():
        factories.run_train_step(task, model, criterion, factories.create_batch(first))
    factories.run_train_step(task, model, criterion, factories.create_batch(last))
    return factories.pop_gradient(model)


def generate_configurations():
    for flags in ("", "--checkpoint-activations"):
        task, model = factories.build_model(flags=flags)
        yield task, model, factories.create_criterion("vat_kl", task, **GENERAL_STEP)
    task, model = factories.build_model()
    yield task, model, factories.create_criterion("vat_kl", task, vat_gradient="both", **GENERAL_STEP)
    for perturbation in ("none", "advt"):
        yield factories.build_lac(lac_perturbation=perturbation)[:3]


def run_rank(rank, rendezvous_uri):
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK_INTERFACE
    torch.distributed.init_process_group("gloo", init_method=rendezvous_uri, rank=rank, world_size=2)
    for task, model, criterion in generate_configurations():
        expected = accumulate_gradient(task, model, criterion, SHARDS[rank]) / 2
        torch.distributed.all_reduce(expected)

        # fairseq 0.12.2 has unused parameters in its encoder layers.
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name.count(".") != 3 or not name.startswith("encoder.layers"))
        ddp, reductions = torch.nn.parallel.DistributedDataParallel(model), []

        def record_reduction(log, bucket):
            log.append(bucket.is_last())
            return allreduce_hook(None, bucket)

        ddp.register_comm_hook(reductions, record_reduction)
        for _ in range(2):  # DDP rebuilds its buckets after the first update
            assert (
                factories.compute_relative_error(
                    accumulate_gradient(task, ModuleProxyWrapper(ddp), criterion, SHARDS[rank]), expected
                )
                < 1e-9
            )
        assert sum(reductions) == 2

    task, model = factories.build_model(flags="--checkpoint-activations")
    criterion = factories.create_criterion("vat_kl", task, vat_gradient="both")
    ddp = ModuleProxyWrapper(torch.nn.parallel.DistributedDataParallel(model))
    with pytest.raises(ValueError, match="needs --ddp-backend legacy_ddp"):
        factories.run_train_step(task, ddp, criterion, factories.create_batch())
    torch.distributed.destroy_process_group()


def test_torch_ddp_averages_gradients_once_per_update(tmp_path):
    rendezvous_uri = (tmp_path / "rendezvous").as_uri()
    torch.multiprocessing.start_processes(
        run_rank, (rendezvous_uri,), nprocs=2, start_method=FORKSERVER_CONTEXT.get_start_method()
    )

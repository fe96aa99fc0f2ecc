"""Capture and replay, on a GPU and in a simulation on the CPU."""

import pytest
import torch

from benchmarks.textbook.perturbations import TextbookPerturbations
from fairseq_advreg.ops.cuda_graphs import CaptureError, GraphedFunction
from tests.helpers import factories
from tests.helpers.simulated_graphs import simulate_cuda_graphs

BATCHES = [(0, 1, 2), (3, 4), tuple(range(12)), (5, 6, 7)]


@pytest.fixture(autouse=True)
def simulate_graphs_on_cpu(device, monkeypatch):
    if device == "cpu":
        simulate_cuda_graphs(monkeypatch)
    with torch.compiler.set_stance("force_eager" if device == "cpu" else "default"):
        yield


def test_replay_matches_eager_run_for_interleaved_shapes(device):
    accumulator = torch.zeros(1, device=device)

    def accumulate_random_product(x):
        y = x * torch.rand_like(x)
        accumulator.add_(y.sum())
        return {"y": y}

    def run_all(callee):
        torch.manual_seed(0)
        accumulator.zero_()
        return [
            callee(torch.randn(size, device=device)) for size in (3, 500, 3, 40, 500)
        ], accumulator.clone()

    graphed = GraphedFunction(accumulate_random_product, accumulator, "test")
    torch.testing.assert_close(run_all(graphed), run_all(accumulate_random_product))
    assert len(graphed.graphs) == 3


def test_failed_capture_leaves_accumulator_and_device_usable(device):
    accumulator = torch.ones(1, device=device)
    graphed = GraphedFunction(
        lambda x: accumulator.add_(torch.rand_like(x).sum().item()), accumulator, "test"
    )
    with pytest.raises(CaptureError):
        graphed(torch.ones(3, device=device))
    assert accumulator.item() == 1
    assert torch.rand(3, device=device).sum() > 0
    torch.cuda.empty_cache()


@pytest.mark.parametrize(
    ("architecture", "flags", "settings"),
    [
        ("transformer", "", {"adv_position": "enc-dec"}),
        (
            "shared-transformer",
            "--decoder-normalize-before --decoder-learned-pos --activation-fn gelu",
            {"vat_gradient": "both", "adv_kl_weight": 1},
        ),
        ("rnnsearch", "", {}),
    ],
)
def test_replayed_micro_batches_match_textbook(device, architecture, flags, settings):
    settings = {"vat_with_advt": True, "adv_epsilon": 0.2, **settings}
    task, model = factories.build_model(architecture, flags, torch.float32)
    model, reference = model.to(device), factories.build_model(architecture, flags)[1].to(device).train()
    criterion = factories.create_criterion("vat_kl", task, adv_cuda_graphs="on", **settings)
    for ids in BATCHES:
        sample = factories.create_batch(ids, device=device)
        factories.run_train_step(task, model, criterion, sample)
        tables, noise = criterion.create_noise_tables(model.train()), {}
        for side, name in (("enc", "src_tokens"), ("dec", "prev_output_tokens")):
            positions = (sample["net_input"][name] != factories.PAD).cumsum(1)
            noise[side] = tables[side][(37 * sample["id"][:, None] + positions) % len(tables[side])]
        TextbookPerturbations(reference, sample, factories.create_config(**settings)).compute_objective(
            "vat_kl", noise
        ).backward()
    assert factories.is_accelerated(criterion)
    assert (
        factories.compute_relative_error(factories.pop_gradient(model), factories.pop_gradient(reference))
        < 1e-3
    )


def test_replay_draws_dropout_masks_from_current_seed(device):
    flags = "--dropout 0.3 --attention-dropout 0.1 --activation-dropout 0.1"
    task, model = factories.build_model(flags=flags, dtype=torch.float32)
    criterion, gradients = (
        factories.create_criterion(
            "vat_kl", task, adv_cuda_graphs="on", adv_cutoff=0.2, vat_direction="sampled", vat_gradient="both"
        ),
        [],
    )
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        factories.run_train_step(task, model.to(device), criterion, factories.create_batch(device=device))
        gradients.append(factories.pop_gradient(model))
    assert factories.is_accelerated(criterion)
    assert factories.compute_relative_error(gradients[0], gradients[2]) < 1e-5
    assert factories.compute_relative_error(gradients[0], gradients[1]) > 0.1


@pytest.mark.parametrize("architecture", ["rnnsearch", "transformer"])
def test_replayed_lac_matches_general_step(device, architecture):
    def run_updates(cuda_graphs):
        task, model, criterion, critic = factories.build_lac(
            architecture, dtype=torch.float32, critic_steps=2, adv_cuda_graphs=cuda_graphs
        )
        model.to(device), critic.to(device)
        task.critic_trainer.optimizer, initial_weights = (
            torch.optim.SGD(critic.parameters(), 1e-3),
            factories.flatten_weights(critic),
        )
        for micro_batches in (BATCHES[:2], BATCHES[2:]):
            for ids in micro_batches:
                factories.run_train_step(task, model, criterion, factories.create_batch(ids, device=device))
            task.critic_trainer.update(seed=1)
        if cuda_graphs == "on":
            assert factories.is_accelerated(criterion)
            assert task.critic_trainer._accumulate_static_batch.graphs
        return factories.pop_gradient(model), factories.flatten_weights(critic) - initial_weights

    for actual, expected in zip(run_updates("on"), run_updates("off"), strict=True):
        assert factories.compute_relative_error(actual, expected) < 1e-3


def test_replay_follows_weights_loss_scale_and_start_update(device):
    def train(cuda_graphs):
        task, model = factories.build_model(dtype=torch.float32)
        criterion = factories.create_criterion(
            "vat_kl", task, adv_start_update=2, adv_cuda_graphs=cuda_graphs
        )
        optimizer, sgd = factories.MockOptimizer(), torch.optim.SGD(model.to(device).parameters(), 1e-3)
        for update_num, ids in enumerate(BATCHES):
            optimizer.scale = 1 + update_num
            for is_dummy in (False, True):
                sample = factories.create_batch(ids, device=device)
                factories.run_train_step(task, model, criterion, sample, optimizer, update_num, is_dummy)
            sgd.step()
            gradient = factories.pop_gradient(model)
        assert factories.is_accelerated(criterion) == (cuda_graphs == "on")
        return gradient

    assert factories.compute_relative_error(train("on"), train("auto")) < 1e-3

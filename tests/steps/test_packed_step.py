"""The packed and bucketed steps give the textbook's gradients, on dynamic and on static shapes."""

import pytest
import torch
from fairseq.modules import MultiheadAttention

from fairseq_advreg.ops import attention
from fairseq_advreg.steps import packed_transformer
from tests.helpers import factories
from tests.helpers.oracle import METHODS, check_step

MODEL_OPTIONS = [
    "",
    "--encoder-normalize-before --decoder-normalize-before --share-all-embeddings",
    "--decoder-normalize-before --no-decoder-final-norm --share-decoder-input-output-embed",
    "--encoder-learned-pos --decoder-learned-pos --layernorm-embedding --no-scale-embedding",
    "--no-token-positional-embeddings --activation-fn gelu",
    "--decoder-embed-dim 12 --decoder-attention-heads 3 --decoder-output-dim 6 --activation-fn gelu_accurate",
    "--encoder-layers 1 --activation-fn tanh",
    "--activation-fn linear",
]


@pytest.fixture(params=["dynamic", "static"])
def shapes(request):
    if request.param == "static":
        request.getfixturevalue("static_shapes")


@pytest.mark.usefixtures("shapes")
@pytest.mark.parametrize("flags", MODEL_OPTIONS)
def test_model_option_matches_textbook(recorded_perturbation, flags):
    task, model = factories.build_model(flags=flags)
    criterion = check_step(
        recorded_perturbation, task, model, "both", reference_model=factories.build_model(flags=flags)[1]
    )
    assert factories.is_accelerated(criterion)


@pytest.mark.usefixtures("static_shapes")
@pytest.mark.parametrize(
    "settings",
    [
        {"adv_position": "enc", "adv_norm": "sentence"},
        {"adv_position": "dec", "ignore_prefix_size": 1},
        {"adv_kl_weight": 1.5, "vat_gradient": "both"},
        {"max_tokens": 100, "batch_size": None},
        {"max_tokens": 10, "batch_size": None},
    ],
    ids=str,
)
@pytest.mark.parametrize("architecture", ["transformer", "rnnsearch"])
def test_static_shape_matches_textbook(recorded_perturbation, architecture, settings):
    assert factories.is_accelerated(
        check_step(recorded_perturbation, *factories.build_model(architecture), "both", **settings)
    )


@pytest.mark.usefixtures("shapes")
@pytest.mark.parametrize("left_pad_source", [False, True])
@pytest.mark.parametrize("left_pad_target", [False, True])
def test_gradient_is_independent_of_padding_side(recorded_perturbation, left_pad_source, left_pad_target):
    sample = factories.create_batch(range(5), left_pad_source, left_pad_target)
    expected_sample = factories.create_batch(range(5))
    gradients = []
    for batch, stock_layers in ((sample, False), (expected_sample, True)):
        task, model = factories.build_model()
        criterion = factories.create_criterion(
            "vat_kl", task, vat_with_advt=True, adv_stock_layers=stock_layers
        )
        factories.run_train_step(task, model, criterion, batch)
        assert factories.is_accelerated(criterion) != stock_layers
        gradients.append(factories.pop_gradient(model))
    assert factories.compute_relative_error(*gradients) < 1e-6


@pytest.mark.parametrize("method", METHODS)
def test_dropout_is_applied_where_stock_model_applies_it(recorded_perturbation, monkeypatch, method):
    """A deterministic function of the rate replaces dropout in both models."""

    def apply_mock_dropout(x, p, *_args, **_kwargs):
        return x + p * x.sin()

    monkeypatch.setattr(torch.nn.functional, "dropout", apply_mock_dropout)
    for module in (attention, packed_transformer):
        monkeypatch.setattr(module, "dropout", apply_mock_dropout)
    flags = "--dropout 0.3 --attention-dropout 0.2 --activation-dropout 0.1 --layernorm-embedding"
    (task, model), (_, reference) = factories.build_model(flags=flags), factories.build_model(flags=flags)
    for module in reference.modules():
        if isinstance(module, MultiheadAttention):
            module.skip_embed_dim_check = True  # selects fairseq's own attention, which calls F.dropout
    assert factories.is_accelerated(
        check_step(recorded_perturbation, task, model, method, reference_model=reference)
    )


def test_every_pass_draws_new_dropout_masks():
    task, model = factories.build_model(flags="--dropout 0.3")
    criterion = factories.create_criterion("vat_kl", task, adv_epsilon=0)
    first, second = (
        factories.run_train_step(task, model, criterion, factories.create_batch())[2] for _ in range(2)
    )
    assert factories.is_accelerated(criterion)
    assert first["vat_loss"] > 0
    assert first["loss"] != second["loss"]


@pytest.mark.usefixtures("static_shapes")
@pytest.mark.parametrize("architecture", ["transformer", "rnnsearch"])
def test_lac_on_static_shape_matches_general_step(architecture):
    def run_update(stock_layers):
        task, model, criterion, critic = factories.build_lac(
            architecture, lac_perturbation="advt", adv_stock_layers=stock_layers
        )
        task.critic_trainer.optimizer, initial_weights = (
            torch.optim.SGD(critic.parameters(), 1.0),
            factories.flatten_weights(critic),
        )
        logs = [
            factories.run_train_step(task, model, criterion, factories.create_batch(ids))[2]
            for ids in ((0, 1, 2), (3, 4))
        ]
        assert factories.is_accelerated(criterion) != stock_layers
        means = task.critic_trainer.update(seed=1)
        return logs, means, factories.pop_gradient(model), factories.flatten_weights(critic) - initial_weights

    torch.testing.assert_close(run_update(False), run_update(True))


def test_frozen_parameters_get_no_gradient(recorded_perturbation):
    task, model = factories.build_model()
    model.encoder.requires_grad_(False)
    criterion = factories.create_criterion("adv_ce", task)
    factories.run_train_step(task, model, criterion, factories.create_batch())
    assert factories.is_accelerated(criterion)
    assert recorded_perturbation.r["enc"].any()
    assert all((parameter.grad is not None) == parameter.requires_grad for parameter in model.parameters())

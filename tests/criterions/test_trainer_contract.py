"""Overflow, accumulation, dummy batches, logs and validation errors."""

import math

import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.logging import metrics

from tests.helpers import factories

VAT_WITH_ADVT = {"vat_with_advt": True, "adv_epsilon": 0.2}


def compute_gradient(
    architecture="transformer",
    flags="",
    dtype=torch.float32,
    optimizer=None,
    batches=((0, 1, 2),),
    **settings,
):
    task, model = factories.build_model(architecture, flags, dtype)
    criterion = factories.create_criterion("vat_kl", task, **{**VAT_WITH_ADVT, **settings})
    for ids in batches:
        loss, _, log = factories.run_train_step(
            task, model, criterion, factories.create_batch(ids), optimizer
        )
        assert loss.dtype == log["vat_loss"].dtype == torch.float32
    return factories.pop_gradient(model)


def test_fp16_overflow_reaches_loss_scaler():
    assert not compute_gradient(dtype=torch.half, optimizer=factories.MockOptimizer(2**24)).isfinite().all()


def test_bf16_gradient_is_unchanged_by_activation_checkpointing():
    """The recomputed attention runs its backward pass under autocast, so the two differ by bf16 rounding."""
    settings = {"adv_precision": "bf16", "adv_stock_layers": True}
    assert (
        factories.compute_relative_error(
            compute_gradient(flags="--checkpoint-activations", **settings), compute_gradient(**settings)
        )
        < 0.01
    )


def test_accumulated_batches_equal_one_large_batch():
    assert (
        factories.compute_relative_error(
            compute_gradient(batches=[(0, 3), (1, 2)]), compute_gradient(batches=[(0, 1, 2, 3)])
        )
        < 1e-4
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.half])
def test_dummy_batch_gives_zero_gradient(dtype):
    task, model = factories.build_model(dtype=dtype)
    loss, _, _ = factories.run_train_step(
        task,
        model,
        factories.create_criterion("vat_kl", task, **VAT_WITH_ADVT),
        factories.create_batch(),
        is_dummy=True,
    )
    assert loss.isfinite()
    assert not factories.pop_gradient(model).any()


def test_zero_gradient_gives_zero_perturbation(recorded_perturbation):
    task, model = factories.build_model()
    torch.nn.init.zeros_(model.decoder.output_projection.weight)
    factories.run_train_step(
        task, model, factories.create_criterion("vat_kl", task, **VAT_WITH_ADVT), factories.create_batch()
    )
    assert not any(r.any() for r in recorded_perturbation.r.values())
    assert factories.pop_gradient(model).isfinite().all()


@pytest.mark.parametrize("position", ["enc", "enc-dec"])
def test_gradient_is_finite_when_layerdrop_disconnects_source(position):
    assert compute_gradient(flags="--decoder-layerdrop 1", adv_position=position).isfinite().all()


def test_frozen_embeddings_are_perturbed_without_unfreezing(recorded_perturbation):
    task, model = factories.build_model("lstm", "--encoder-freeze-embed")
    factories.run_train_step(
        task, model, factories.create_criterion("vat_kl", task, **VAT_WITH_ADVT), factories.create_batch()
    )
    assert recorded_perturbation.r["enc"].any()
    assert not model.encoder.embed_tokens.weight.requires_grad


def test_noise_differs_by_rank_update_and_seed(recorded_perturbation, monkeypatch):
    def draw_noise(rank=0, update_num=0, seed=1):
        monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
        monkeypatch.setattr(torch.distributed, "get_rank", lambda: rank)
        task, model = factories.build_model()
        torch.manual_seed(seed)
        factories.run_train_step(
            task,
            model,
            factories.create_criterion("vat_kl", task),
            factories.create_batch(),
            update_num=update_num,
        )
        return tuple(recorded_perturbation.noise["enc"].flatten().tolist())

    assert draw_noise() == draw_noise()
    assert len({draw_noise(), draw_noise(rank=1), draw_noise(update_num=1), draw_noise(seed=2)}) == 4


@pytest.mark.parametrize("stock_layers", [False, True])
@pytest.mark.parametrize("failing_pass", [1, 2, 3])
def test_out_of_memory_leaves_model_unchanged(failing_pass, stock_layers):
    task, model = factories.build_model(dtype=torch.float32)
    criterion, calls = (
        factories.create_criterion("vat_kl", task, adv_stock_layers=stock_layers, **VAT_WITH_ADVT),
        [],
    )

    def raise_out_of_memory(x):
        calls.append(1)
        if len(calls) == failing_pass:
            raise RuntimeError("out of memory")
        return x.relu()

    model.decoder.layers[0].activation_fn = raise_out_of_memory
    with pytest.raises(RuntimeError, match="out of memory"):
        factories.run_train_step(task, model, criterion, factories.create_batch())
    model.zero_grad()
    factories.run_train_step(task, model, criterion, factories.create_batch())
    assert torch.equal(factories.pop_gradient(model), compute_gradient(adv_stock_layers=stock_layers))


@pytest.mark.parametrize("sentence_avg", [False, True])
def test_log_reports_clean_loss_and_each_term_separately(sentence_avg):
    task, model = factories.build_model()
    stock = LabelSmoothedCrossEntropyCriterion(task, sentence_avg, 0.1, 1, report_accuracy=True)
    _, stock_size, stock_log = stock(model, factories.create_batch())
    settings = {"sentence_avg": sentence_avg, "ignore_prefix_size": 1, "report_accuracy": True}
    criterion = factories.create_criterion("vat_kl", task, adv_weight=0.5, **VAT_WITH_ADVT, **settings)
    loss, sample_size, log = factories.run_train_step(task, model, criterion, factories.create_batch())

    assert sample_size == stock_size
    assert {key: float(log[key]) for key in stock_log} == pytest.approx(
        {k: float(v) for k, v in stock_log.items()}
    )
    assert log["adv_loss"] > log["loss"] and log["vat_loss"] > 0
    assert loss == pytest.approx(log["loss"] + 0.5 * (log["adv_loss"] + log["vat_loss"]))
    with metrics.aggregate(new_root=True) as meters:
        criterion.reduce_metrics([log, log])
    for key in ("loss", "adv_loss", "vat_loss"):
        assert meters[key].avg == pytest.approx(log[key] / sample_size / math.log(2))


def test_validation_is_not_perturbed():
    task, model = factories.build_model(flags="--dropout 0.3")
    stock = LabelSmoothedCrossEntropyCriterion(task, False, 0.1)
    criterion = factories.create_criterion("vat_kl", task, **VAT_WITH_ADVT)
    log, stock_log = (
        task.valid_step(factories.create_batch(), model, candidate)[2] for candidate in (criterion, stock)
    )
    torch.testing.assert_close(log, stock_log, check_dtype=False)


@pytest.mark.parametrize(
    ("architecture", "flags", "expected_message"),
    [
        ("transformer", "--adaptive-softmax-cutoff 10", "adaptive softmax"),
        ("transformer", "--quant-noise-pq 0.1 --quant-noise-pq-block-size 4", "--quant-noise-pq"),
        ("transformer", "--quant-noise-scalar 0.1", "--quant-noise-scalar"),
        ("transformer", "--arch nonautoregressive_transformer", "non-autoregressive"),
    ],
)
def test_unsupported_model_raises_before_first_update(architecture, flags, expected_message):
    task, model = factories.build_model(architecture, flags)
    factories.create_criterion("adv_ce", task)
    with pytest.raises(ValueError, match=expected_message):
        task.begin_epoch(1, model)


def test_model_without_encoder_raises():
    task, model = factories.build_model()
    del model.encoder
    with pytest.raises(ValueError, match=r"encoder\.embed_tokens"):
        factories.create_criterion("adv_ce", task)(model, factories.create_batch())


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"adv_epsilon": -1}, "--adv-epsilon"),
        ({"adv_epsilon": math.nan}, "--adv-epsilon"),
        ({"adv_weight": -1}, "--adv-weight"),
        ({"adv_start_update": -1}, "--adv-start-update"),
        ({"adv_kl_weight": -1, "vat_with_advt": True}, "--adv-kl-weight must be"),
        ({"adv_kl_weight": 1}, "--adv-kl-weight is part of AdvT's term"),
        ({"adv_cutoff": 1}, "--adv-cutoff must be"),
        ({"vat_direction": "sampled", "vat_iterations": 2}, "need --vat-direction probe"),
        ({"vat_xi": 0}, "--vat-xi"),
        ({"vat_iterations": -1}, "--vat-iterations"),
        ({"adv_precision": "bf16", "fp16": True}, "--fp16"),
    ],
)
def test_invalid_flag_value_raises_error_naming_flag(settings, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        factories.create_criterion("vat_kl", factories.build_model()[0], **settings)

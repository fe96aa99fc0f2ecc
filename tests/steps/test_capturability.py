"""What CUDA graph capture and compilation require, checked without a GPU."""

import pytest
import torch
from fairseq.data import data_utils
from fairseq.tasks.translation import TranslationTask
from torch._dynamo.testing import CompileCounter

from fairseq_advreg.steps.accelerated import AcceleratedStep
from fairseq_advreg.steps.formats import BucketedFormat, PackedFormat
from tests.helpers import factories

DROPOUT = "--dropout 0.3 --attention-dropout 0.1 --activation-dropout 0.1"


def create_step(criterion, model, batch_format, compiler_backend=None):
    return AcceleratedStep(
        objective=criterion,
        model=model,
        batch_format=batch_format,
        autocast_dtype=None,
        compiler_backend=compiler_backend,
        uses_graphs=False,
    )


@pytest.mark.parametrize("direction", ["probe", "sampled"])
@pytest.mark.parametrize("architecture", ["transformer", "rnnsearch"])
def test_captured_functions_run_on_meta_device(architecture, direction):
    """A meta tensor has no values, so any read by the host, and any data-dependent shape, raises."""
    flags = DROPOUT if architecture == "transformer" else "--dropout 0.3"
    settings = {"vat_with_advt": True, "adv_cutoff": 0.1, "adv_kl_weight": 1, "report_accuracy": True}
    task, model, criterion, critic = factories.build_lac(
        architecture, flags, torch.float32, lac_perturbation="vat", vat_direction=direction, **settings
    )
    noise_tables = {
        side: table.to("meta") for side, table in criterion.create_noise_tables(model.train()).items()
    }
    model.to("meta"), critic.to("meta")
    batch_format = BucketedFormat(selector=criterion.selector)
    if architecture == "transformer":
        batch_format = PackedFormat(selector=criterion.selector, is_static=True)
    inputs = batch_format.create_inputs(model, factories.create_batch(device="meta"))

    outputs = create_step(criterion, model, batch_format).run_passes(
        inputs, noise_tables, torch.ones((), device="meta"), True
    )
    critic.requires_grad_()
    totals = task.critic_trainer.accumulate_gradient(
        outputs.pop("critic_batch"), torch.ones(4096, device="meta")
    )
    assert set(outputs) == {"objective", "loss", "nll_loss", "vat_loss", "adv_loss", "n_correct", "total"}
    assert totals.is_meta


def load_batches(data_directory, **limits):
    cfg = factories.parse_config(
        f"{factories.ARCHITECTURES['shared-transformer']} {DROPOUT} --decoder-normalize-before"
    )
    task_cfg = cfg.task.copy()
    task_cfg.data = str(data_directory / "bin")
    task = TranslationTask.setup_task(task_cfg)
    task.load_dataset("train")
    with data_utils.numpy_seed(1):
        batches = list(task.get_batch_iterator(task.dataset("train"), **limits).next_epoch_itr())
    return task, task.build_model(cfg.model), batches


def test_fifty_batches_need_one_shape_and_no_recompilation(data_directory):
    """The functions are compiled with fullgraph=True, so a graph break raises."""
    task, model, batches = load_batches(data_directory, max_tokens=100)
    criterion, counter = factories.create_criterion("vat_kl", task), CompileCounter()
    batch_format = PackedFormat(selector=criterion.selector, is_static=True, token_limit=100)
    step, frame_counts, shapes = create_step(criterion, model, batch_format, counter), [], set()
    for sample in batches[:50]:
        step.run(sample, torch.ones(()))
        frame_counts.append(counter.frame_count)
        shapes.add(batch_format.create_inputs(model, sample)["source"].shape)
    assert not step.has_failed
    assert len({sample["target"].shape for sample in batches[:50]}) >= 5
    assert len(shapes) == 1
    assert frame_counts == [frame_counts[0]] * 50
    assert 0 < frame_counts[0] <= 8


@pytest.mark.parametrize("limits", [{"max_sentences": 64}, {"max_tokens": 300}], ids=str)
def test_static_formats_keep_every_token(data_directory, limits):
    task, model, batches = load_batches(data_directory, **limits)
    selector = factories.create_criterion("adv_ce", task).selector
    formats = (
        PackedFormat(selector=selector, is_static=True, token_limit=256),
        BucketedFormat(selector=selector),
    )
    for sample in batches:
        for batch_format in formats:
            batch = batch_format.create_batch(model, batch_format.create_inputs(model, sample))
            for packed, padded in (
                (batch.target, sample["target"]),
                (batch.pack_source(), sample["net_input"]["src_tokens"]),
            ):
                is_real = packed.is_token & (batch.sentence_ids[packed.sentence_index] >= 0)
                assert torch.equal(packed.tokens[is_real], padded[padded != factories.PAD])

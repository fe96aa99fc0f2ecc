import logging
import os
from argparse import Namespace
from types import SimpleNamespace

import pytest
import torch
from omegaconf import OmegaConf

from fairseq_advreg.checkpoint import KEY, RestoreContext, get_vocabularies
from tests.helpers import factories


def get_model_config(architecture, flags=""):
    return factories.parse_config(f"{factories.ARCHITECTURES[architecture]} --task lac {flags}").model


def create_mock_trainer(model, directory, metric="loss", architecture="rnnsearch"):
    checkpoint = SimpleNamespace(
        save_dir=directory,
        no_save_optimizer_state=False,
        best_checkpoint_metric=metric,
        maximize_best_checkpoint_metric=False,
    )
    cfg = SimpleNamespace(checkpoint=checkpoint, model=get_model_config(architecture))
    return SimpleNamespace(cfg=cfg, device="cpu", get_model=lambda: model)


def save_parent(directory, architecture="rnnsearch", flags="", **settings):
    """Save a parent whose vocabulary has one token that the child lacks, and the rest in reverse order."""
    task, model, _, critic = factories.build_lac(architecture, flags, **settings)
    for parameter in (*model.parameters(), *critic.parameters()):
        torch.nn.init.normal_(parameter)
    vocabularies = {
        side: [*tokens[:4], "parent-only", *tokens[:4:-1]] for side, tokens in get_vocabularies(task).items()
    }
    state = {
        "format_version": 1,
        "words": vocabularies,
        **task.save_training_state(create_mock_trainer(model, directory)),
    }
    cfg = get_model_config(architecture, flags)
    cfg = {"model": cfg if isinstance(cfg, Namespace) else OmegaConf.to_container(cfg, enum_to_str=True)}
    torch.save(
        {"cfg": cfg, "model": model.state_dict(), "extra_state": {KEY: state}}, directory / "parent.pt"
    )
    return model, critic, state | {"words": get_vocabularies(task)}


def create_context(path, entry=None, is_in_save_directory=True, reset=False):
    return RestoreContext(
        path=str(path),
        extra_state=None if entry is None else {KEY: entry},
        is_in_save_directory=is_in_save_directory,
        reset_optimizer=reset,
        reset_lr_scheduler=False,
        reset_meters=False,
    )


def start_child(directory, parts, architecture="rnnsearch", loaded=None, reset=False):
    task, model, _, critic = factories.build_lac(architecture)
    for part in parts:
        task.cfg[f"lac_transfer_{part}"] = str(directory / "parent.pt")
    path, state = loaded or (directory / "child/checkpoint_last.pt", None)
    context = create_context(path, state, is_in_save_directory=path.parent.name == "child", reset=reset)
    task.restore_training_state(
        create_mock_trainer(model, directory / "child", architecture=architecture), context
    )
    return model, critic


def assert_transferred(child, parent, initial):
    for name, value in child.state_dict().items():
        source = parent.state_dict()[name]
        if value.dim() and len(value) == factories.VOCABULARY_SIZE:
            source = torch.cat([source[:4], initial.state_dict()[name][4:5], source[5:].flip(0)])
        assert torch.equal(value, source), name


@pytest.mark.parametrize("parts", [["generator"], ["critic"], ["generator", "critic"]], ids=str)
@pytest.mark.parametrize("architecture", factories.ARCHITECTURES)
def test_transfer_matches_rows_by_token(tmp_path, caplog, architecture, parts):
    parent = save_parent(tmp_path, architecture)[:2]
    with caplog.at_level(logging.INFO):
        child = start_child(tmp_path, parts, architecture)
    initial = start_child(tmp_path, [], architecture)
    for part, *modules in zip(["generator", "critic"], child, parent, initial, strict=True):
        if part in parts:
            assert_transferred(*modules)
        else:
            assert torch.equal(factories.flatten_weights(modules[0]), factories.flatten_weights(modules[2]))
    assert caplog.text.count("copied the rows of 22 of 23") == 2 * len(parts)


@pytest.mark.parametrize(
    ("part", "parent", "expected_message"),
    [
        (
            "generator",
            {"flags": "--decoder-embed-dim 12"},
            r"embed_tokens.weight is \(23, 12\) in the parent and \(23, 8\)",
        ),
        ("generator", {"flags": "--lac-no-attention"}, "only this run has decoder.attention_score.weight"),
        ("critic", {"critic_blocks": 1}, "--critic-blocks 1, but this run has 2"),
        ("critic", {"critic_activation": "relu"}, "--critic-activation relu, but this run has elu"),
    ],
)
def test_transfer_raises_when_parent_shape_differs(tmp_path, part, parent, expected_message):
    save_parent(tmp_path, **parent)
    with pytest.raises(ValueError, match=expected_message):
        start_child(tmp_path, [part])


@pytest.mark.parametrize(
    ("extra_state", "expected_message"),
    [
        (None, "no such file"),
        ({}, "stores no vocabulary"),
        ({KEY: {"words": {}}}, "holds no critic"),
        ({KEY: {"format_version": 2}}, "newer fairseq-advreg"),
    ],
)
def test_transfer_raises_when_parent_is_unusable(tmp_path, extra_state, expected_message):
    if extra_state is not None:
        torch.save({"cfg": {}, "extra_state": extra_state}, tmp_path / "parent.pt")
    with pytest.raises(ValueError, match=expected_message):
        start_child(tmp_path, ["critic"])


@pytest.mark.parametrize("flags", ["--encoder-attention-heads 4", "--share-all-embeddings"])
def test_transfer_raises_when_shape_independent_option_differs(tmp_path, flags):
    save_parent(tmp_path, "transformer", flags)
    with pytest.raises(ValueError, match=flags):
        start_child(tmp_path, ["generator"], "transformer")


def test_restore_raises_when_vocabulary_differs(tmp_path):
    state = save_parent(tmp_path)[2]
    state["words"]["source"].reverse()
    with pytest.raises(ValueError, match="vocabulary mismatch: the source dictionary"):
        start_child(tmp_path, ["critic"], loaded=(tmp_path / "child/checkpoint_last.pt", state))


@pytest.mark.parametrize("reset", [False, True])
def test_resume_does_not_read_parent(tmp_path, reset):
    _, saved_critic, state = save_parent(tmp_path)
    (tmp_path / "parent.pt").unlink()
    loaded = (tmp_path / "child/checkpoint_last.pt", state)
    _, critic = start_child(tmp_path, ["generator", "critic"], loaded=loaded, reset=reset)
    assert torch.equal(factories.flatten_weights(critic), factories.flatten_weights(saved_critic))


def test_fine_tuning_accepts_parent_critic_but_rejects_second_generator(tmp_path):
    _, parent_critic, state = save_parent(tmp_path)
    loaded = (tmp_path / "elsewhere/baseline.pt", state)
    _, critic = start_child(tmp_path, ["critic"], loaded=loaded, reset=True)
    assert_transferred(critic, parent_critic, start_child(tmp_path, [])[1])
    with pytest.raises(ValueError, match="both provide the generator"):
        start_child(tmp_path, ["generator"], loaded=loaded, reset=True)


@pytest.mark.parametrize("metric", ["bleu", "chrf3"])
def test_minimizing_score_metric_raises(tmp_path, metric):
    task, model, _, _ = factories.build_lac()
    with pytest.raises(ValueError, match="--maximize-best-checkpoint-metric"):
        task.restore_training_state(create_mock_trainer(model, tmp_path, metric), create_context("none.pt"))


@pytest.mark.parametrize("part", ["generator", "critic"])
def test_transfer_rejects_executable_pickle(tmp_path, monkeypatch, part):
    class ExecutablePickle:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # as many users of fairseq have it
    torch.save({"extra_state": ExecutablePickle()}, tmp_path / "parent.pt")
    with pytest.raises(ValueError, match="could run code"):
        start_child(tmp_path, [part])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("length", [0, 5, 5000])
def test_transfer_raises_when_parent_is_truncated(tmp_path, length):
    save_parent(tmp_path)
    os.truncate(tmp_path / "parent.pt", length)
    with pytest.raises(ValueError, match=r"cannot read the checkpoint .*parent\.pt"):
        start_child(tmp_path, ["generator"])

import copy
import json
import shutil

import pytest
import torch
import transformers
from fairseq.data import data_utils
from fairseq.tasks.translation import TranslationTask
from omegaconf import OmegaConf

from fairseq_advreg.steps.batch import EmbeddingPerturbation
from fairseq_advreg.steps.embedding_hook import attach_perturbation
from fairseq_advreg_tools.preparation.binarizer import build_pretrained_dictionary
from fairseq_advreg_tools.text.pretrained_tokenizer import SourceTokenizer
from tests.helpers import factories
from tests.tools.tiny_models import PIECES, POSITIONS, save_tiny_model

SENTENCES = ["Dia makan ikan.", "ya", "Anak ☕ itu"]


@pytest.fixture(scope="module", params=["bert", "albert", "xlm-roberta"])
def model_directory(request, tmp_path_factory):
    return save_tiny_model(request.param, tmp_path_factory.mktemp(request.param))


def create_config(model_directory, frozen=False, **checkpoint):
    cfg = copy.deepcopy(factories.parse_config(factories.ARCHITECTURES["rnnsearch"]))
    cfg.model.lac_pretrained_encoder, cfg.model.lac_freeze_encoder = (
        model_directory and str(model_directory),
        frozen,
    )
    cfg.checkpoint.merge_with({name: str(path) for name, path in checkpoint.items()})
    return cfg


def build_model(cfg, dictionary=None):
    dictionary = dictionary or build_pretrained_dictionary(
        SourceTokenizer(cfg.model.lac_pretrained_encoder).symbols
    )
    task = TranslationTask(
        cfg.task, dictionary, factories.create_dictionary(map(str, range(factories.VOCABULARY_SIZE - 4)))
    )
    return task, task.build_model(cfg.model).double()


def encode_sources(model_directory, left_pad):
    tokenizer = SourceTokenizer(str(model_directory))
    rows = [
        build_pretrained_dictionary(tokenizer.symbols).encode_line(tokenizer.segment(sentence)).long()
        for sentence in SENTENCES
    ]
    return data_utils.collate_tokens(rows, factories.PAD, left_pad=left_pad)


def compute_annotations(model, tokens):
    return model.encoder.annotate(tokens, tokens != factories.PAD)


@pytest.mark.parametrize("left_pad", [True, False])
def test_annotations_match_stock_model_on_single_sentences(model_directory, left_pad):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_directory)
    stock = transformers.AutoModel.from_pretrained(model_directory).double()
    tokens = encode_sources(model_directory, left_pad)
    annotations = compute_annotations(build_model(create_config(model_directory))[1].eval(), tokens)
    for sentence, actual, is_token in zip(SENTENCES, annotations, tokens != factories.PAD, strict=True):
        expected = stock(**tokenizer(sentence, return_tensors="pt")).last_hidden_state[0, 1:]
        torch.testing.assert_close(actual[is_token], expected)


def test_padding_side_changes_only_attention_positions(model_directory):
    model, prefix = (
        build_model(create_config(model_directory))[1].eval(),
        factories.create_batch()["net_input"]["prev_output_tokens"],
    )
    results = []
    for left_pad in (True, False):
        tokens = encode_sources(model_directory, left_pad)
        logits, extra = model(tokens, None, prefix)
        by_source = extra["attn"][0].transpose(1, 2)
        assert not by_source[tokens == factories.PAD].any()
        results.append((logits, by_source[tokens != factories.PAD]))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("frozen", [True, False])
def test_encoder_has_dropout_and_gradient_unless_frozen(model_directory, frozen):
    model, tokens = (
        build_model(create_config(model_directory, frozen))[1].train(),
        encode_sources(model_directory, True),
    )
    assert torch.equal(compute_annotations(model, tokens), compute_annotations(model, tokens)) == frozen
    assert compute_annotations(model, tokens).requires_grad != frozen


def test_frozen_encoder_caches_states_unless_perturbed(model_directory):
    model, tokens, calls = (
        build_model(create_config(model_directory, frozen=True))[1].train(),
        encode_sources(model_directory, True),
        [],
    )
    model.encoder.network.register_forward_hook(lambda *_: calls.append(1))
    r = torch.randn_like(model.encoder.embed_tokens(tokens))

    def annotate_with_perturbation(r, track_gradient=False):
        with attach_perturbation(model, EmbeddingPerturbation(("enc",), r, track_gradient)):
            return compute_annotations(model, tokens)

    perturbed, clean = annotate_with_perturbation({"enc": r}), annotate_with_perturbation({})
    assert torch.equal(annotate_with_perturbation({}), clean) and len(calls) == 2
    assert torch.equal(annotate_with_perturbation({"enc": r}), perturbed) and not torch.allclose(
        perturbed, clean, atol=0.01
    )
    exact = annotate_with_perturbation({}, track_gradient=True)
    # Rounded states would have an error larger than a small VAT probe.
    assert exact.requires_grad
    torch.testing.assert_close(clean, exact)


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("criterion", factories.CRITERIONS)
def test_every_trainable_weight_gets_gradient(model_directory, frozen, criterion):
    task, model = build_model(create_config(model_directory, frozen))
    factories.run_train_step(
        task, model, factories.create_criterion(criterion, task), factories.create_batch()
    )
    for name, parameter in model.named_parameters():
        is_pretrained = name.startswith(("encoder.network", "encoder.embed_tokens"))
        assert parameter.requires_grad == (parameter.grad is not None) == (not (frozen and is_pretrained))


@pytest.mark.parametrize("frozen", [True, False])
def test_perturbation_gradient_matches_finite_difference(model_directory, frozen):
    model, inputs = (
        build_model(create_config(model_directory, frozen))[1].eval(),
        factories.create_batch()["net_input"],
    )

    def compute_score(r):
        perturbation = EmbeddingPerturbation(("enc",), r, track_gradient=True)
        with attach_perturbation(model, perturbation):
            return model(**inputs)[0].square().sum(), perturbation

    value, perturbation = compute_score({})
    assert torch.equal(perturbation.lookups["enc"].is_token, inputs["src_tokens"] != factories.PAD)
    (gradient,) = torch.autograd.grad(value, perturbation.r["enc"])
    slope = (compute_score({"enc": 1e-7 * gradient / gradient.norm()})[0] - value) / 1e-7
    assert 0 < slope.item() == pytest.approx(gradient.norm().item(), rel=1e-4)


def test_longest_source_uses_last_position(model_directory):
    _, model = build_model(create_config(model_directory))
    max_length = model.max_positions()[0]
    assert POSITIONS - 3 <= max_length < POSITIONS
    assert compute_annotations(model, torch.full((1, max_length), 9)).isfinite().all()
    with pytest.raises((IndexError, RuntimeError)):
        compute_annotations(model, torch.full((1, max_length + 1), 9))


def test_build_raises_when_dictionary_differs(model_directory, tmp_path):
    other = save_tiny_model("bert", tmp_path, PIECES[::-1])
    for dictionary in (
        build_pretrained_dictionary(SourceTokenizer(str(other)).symbols),
        factories.create_dictionary(["dia"]),
    ):
        with pytest.raises(ValueError, match=f"--source-tokenizer {model_directory}"):
            build_model(create_config(model_directory), dictionary)


def test_build_raises_when_weights_are_missing(model_directory, tmp_path):
    shutil.copytree(model_directory, tmp_path, dirs_exist_ok=True)
    overrides = {"num_hidden_layers": 3, "num_hidden_groups": 3}
    settings = transformers.AutoConfig.from_pretrained(model_directory)
    settings.update(overrides)
    settings.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"lacks \d+ of its weights"):
        build_model(create_config(tmp_path))


def test_freezing_without_pretrained_encoder_raises():
    with pytest.raises(ValueError, match="needs --lac-pretrained-encoder"):
        build_model(create_config(None, frozen=True), factories.create_dictionary(["dia"]))


@pytest.mark.parametrize("flag", ["save_dir", "restore_file", "finetune_from_model"])
def test_checkpoint_restores_model_without_pretrained_files(model_directory, tmp_path, flag):
    cfg, path = create_config(model_directory), tmp_path / "checkpoint_last.pt"
    task, model = build_model(cfg)
    torch.save({"cfg": {"model": OmegaConf.to_container(cfg.model)}}, path)

    cfg = create_config(tmp_path / "missing", **{flag: tmp_path if flag == "save_dir" else path})
    _, restored = build_model(cfg, task.source_dictionary)
    restored.load_state_dict(model.state_dict())
    tokens = encode_sources(model_directory, True)
    assert torch.equal(
        compute_annotations(restored.eval(), tokens), compute_annotations(model.eval(), tokens)
    )
    with pytest.raises(ValueError, match=f"not the vocabulary of {model_directory}"):
        build_model(cfg, factories.create_dictionary(["dia"]))


def test_checkpoint_cannot_select_attention_kernel_or_unsupported_model_type(model_directory):
    cfg = create_config(model_directory)
    stock = build_model(cfg)[1].encoder.network.config._attn_implementation
    description = json.loads(cfg.model.lac_encoder_description)
    description["config"]["attn_implementation"] = "eager"
    cfg.model.lac_encoder_description = json.dumps(description)
    assert build_model(cfg)[1].encoder.network.config._attn_implementation == stock != "eager"

    description["config"]["model_type"] = "gpt2"
    cfg.model.lac_encoder_description = json.dumps(description)
    with pytest.raises(ValueError, match="is a gpt2 model"):
        build_model(cfg)

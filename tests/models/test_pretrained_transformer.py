import copy
import shutil
from types import SimpleNamespace

import pytest
import torch
import transformers
from fairseq.tasks.translation import TranslationTask

from fairseq_advreg.checkpoint import get_vocabularies
from fairseq_advreg.models import state_cache
from fairseq_advreg.tasks.transfer import transfer_generator
from fairseq_advreg_tools.preparation.binarizer import build_pretrained_dictionary
from fairseq_advreg_tools.text.pretrained_tokenizer import SourceTokenizer
from tests.helpers import factories
from tests.helpers.commands import filter_used_weights
from tests.models.test_pretrained_encoder import SENTENCES, encode_sources
from tests.tools.tiny_models import POSITIONS, save_tiny_model


@pytest.fixture(scope="module", params=["bert", "albert", "xlm-roberta"])
def model_directory(request, tmp_path_factory):
    return save_tiny_model(request.param, tmp_path_factory.mktemp(request.param))


def create_config(model_directory, flags=""):
    flags = (
        f"--arch pretrained_transformer {factories.LAYER_FLAGS} "
        f"--lac-pretrained-encoder {model_directory} {flags}"
    )
    cfg = factories.parse_config(flags)
    # Building a model writes to its arguments, which a copy of the whole config would share.
    return SimpleNamespace(task=cfg.task, model=copy.copy(cfg.model))


def build_model(cfg, dictionary=None):
    dictionary = dictionary or build_pretrained_dictionary(
        SourceTokenizer(cfg.model.lac_pretrained_encoder).symbols
    )
    task = TranslationTask(
        cfg.task, dictionary, factories.create_dictionary(map(str, range(factories.VOCABULARY_SIZE - 4)))
    )
    torch.manual_seed(0)
    return task, task.build_model(cfg.model).double()


@pytest.mark.parametrize("left_pad", [True, False])
@pytest.mark.parametrize(("requested_layers", "layer"), [(1, 1), (8, 2)])
def test_features_match_stock_model_on_single_sentences(model_directory, left_pad, requested_layers, layer):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_directory)
    stock = transformers.AutoModel.from_pretrained(model_directory).double()
    embedding = (
        build_model(create_config(model_directory, f"--lac-pretrained-layers {requested_layers}"))[1]
        .train()
        .encoder.embed_tokens
    )
    tokens = encode_sources(model_directory, left_pad)
    features = embedding.compute_features(tokens) * embedding.deviation + embedding.mean
    for sentence, actual, is_token in zip(SENTENCES, features, tokens != factories.PAD, strict=True):
        states = stock(**tokenizer(sentence, return_tensors="pt"), output_hidden_states=True).hidden_states
        torch.testing.assert_close(actual[is_token], torch.cat([states[layer], states[0]], dim=2)[0, 1:])


def test_initial_embeddings_have_scale_of_stock_table(model_directory):
    embedding = build_model(create_config(model_directory))[1].eval().encoder.embed_tokens
    assert 0.7 < embedding(torch.arange(4, 52).view(4, 12)).std() * embedding.embedding_dim**0.5 < 1.4


@pytest.mark.parametrize(("cache_bytes", "expected_call_count"), [(2**20, 3), (0, 6)])
def test_state_cache_saves_forward_passes_without_changing_results(
    model_directory, monkeypatch, cache_bytes, expected_call_count
):
    monkeypatch.setattr(state_cache, "MAX_CACHE_BYTES", cache_bytes)
    embedding, calls = build_model(create_config(model_directory))[1].train().encoder.embed_tokens, []
    embedding.network.register_forward_hook(lambda *_: calls.append(1))
    tokens = torch.arange(4, 16).view(3, 4)

    def run_epoch():
        torch.manual_seed(1)
        return [embedding(batch) for batch in (tokens, tokens.view(4, 3), tokens + 1)]

    torch.testing.assert_close(run_epoch(), run_epoch(), rtol=0, atol=0)
    assert len(calls) == expected_call_count


def test_state_cache_stores_validation_in_full_precision_and_skips_decoding(model_directory):
    embedding, calls = build_model(create_config(model_directory))[1].eval().encoder.embed_tokens, []
    embedding.network.register_forward_hook(lambda *_: calls.append(1))
    tokens = torch.arange(4, 16).view(3, 4)
    decoded = [embedding(tokens) for _ in range(2)]
    assert len(calls) == 2
    embedding.train()(tokens)
    torch.testing.assert_close([embedding.eval()(tokens) for _ in range(2)], decoded, rtol=0, atol=0)
    assert len(calls) == 4


@pytest.mark.parametrize("criterion", factories.CRITERIONS)
def test_every_weight_outside_backbone_gets_gradient(model_directory, criterion):
    task, model = build_model(create_config(model_directory))
    factories.run_train_step(
        task, model, factories.create_criterion(criterion, task), factories.create_batch()
    )
    for name, parameter in filter_used_weights(dict(model.named_parameters())).items():
        is_pretrained = name.startswith(("encoder.embed_tokens.network", "encoder.embed_tokens.pieces"))
        assert parameter.requires_grad == (parameter.grad is not None) == (not is_pretrained)


def test_source_perturbation_increases_loss(model_directory):
    task, model = build_model(create_config(model_directory))
    model.encoder.embed_tokens.dropout.p = 0
    criterion = factories.create_criterion("adv_ce", task, adv_position="enc")
    log = factories.run_train_step(task, model, criterion, factories.create_batch())[2]
    assert log["adv_loss"] > log["loss"]


def test_source_length_is_limited_to_backbone_positions(model_directory):
    model = build_model(create_config(model_directory))[1].eval()
    max_length = model.max_positions()[0]
    assert POSITIONS - 3 <= max_length < POSITIONS
    assert model.encoder(torch.full((1, max_length), 9))["encoder_out"][0].isfinite().all()


def test_checkpoint_restores_model_without_pretrained_files(model_directory, tmp_path):
    copied_directory = shutil.copytree(model_directory, tmp_path / "model")
    cfg = create_config(copied_directory)
    task, model = build_model(cfg)
    torch.save({"cfg": {"model": cfg.model}}, tmp_path / "checkpoint_last.pt")
    shutil.rmtree(copied_directory)
    for restore_cfg in (cfg, create_config(copied_directory, f"--save-dir {tmp_path}")):
        restored = build_model(restore_cfg, task.source_dictionary)[1]
        restored.load_state_dict(model.state_dict())
        inputs = factories.create_batch()["net_input"]
        assert torch.equal(restored.eval()(**inputs)[0], model.eval()(**inputs)[0])


def test_transfer_copies_pretrained_transformer(model_directory, tmp_path):
    cfg = create_config(model_directory)
    (task, parent), (_, child) = build_model(cfg), build_model(create_config(model_directory))
    for weight in parent.state_dict().values():
        weight += 1
    vocabularies = get_vocabularies(task)
    entry = {"fairseq_advreg": {"format_version": 1, "words": vocabularies}}
    torch.save(
        {"cfg": {"model": cfg.model}, "model": parent.state_dict(), "extra_state": entry}, tmp_path / "p"
    )
    transfer_generator(str(tmp_path / "p"), child, cfg.model, vocabularies)
    torch.testing.assert_close(child.state_dict(), parent.state_dict(), equal_nan=True)


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--share-all-embeddings", "--share-decoder-input-output-embed"),
        ("--lac-pretrained-layers 0", "--lac-pretrained-layers"),
        ("", "prepare the data with --source-tokenizer"),
    ],
)
def test_invalid_config_raises_error_naming_flag(model_directory, flags, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        build_model(create_config(model_directory, flags), factories.create_dictionary(["dia"]))


@pytest.mark.parametrize("is_static", [False, True])
def test_packed_step_matches_general_step(request, model_directory, is_static):
    if is_static:
        request.getfixturevalue("static_shapes")
    sample, gradients = factories.create_batch(), []
    for stock_layers in (False, True):
        task, model = build_model(create_config(model_directory))
        model.encoder.embed_tokens.dropout.p = 0
        criterion = factories.create_criterion(
            "vat_kl", task, vat_with_advt=True, adv_stock_layers=stock_layers
        )
        factories.run_train_step(task, model, criterion, sample)
        assert factories.is_accelerated(criterion) != stock_layers
        gradients.append(factories.pop_gradient(model))
    assert factories.compute_relative_error(*gradients) < 1e-6

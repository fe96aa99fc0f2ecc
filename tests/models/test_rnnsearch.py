import pytest
import torch
from fairseq.sequence_generator import SequenceGenerator
from torch import nn

from benchmarks.textbook.rnnsearch import PrecomputingRNNsearch, TextbookRNNsearch
from tests.helpers import factories

VARIANTS = ["", "--lac-cell rnn", "--lac-no-attention"]


def test_default_sizes_match_paper():
    task, _ = factories.build_model()
    decoder = (model := task.build_model(factories.parse_config("--arch rnnsearch").model)).decoder
    assert model.encoder.embed_tokens.embedding_dim == decoder.embed_tokens.embedding_dim == 128
    assert model.encoder.from_state[0].in_features == decoder.output_projection.in_features == 768
    assert decoder.dropout.p == 0


@pytest.mark.parametrize(
    ("flags", "cell_class"), list(zip(VARIANTS, [nn.GRUCell, nn.RNNCell, nn.GRUCell], strict=True))
)
def test_rnnsearch_matches_equations_on_torch_cells(flags, cell_class):
    _, model = factories.build_model("rnnsearch", flags)
    encoder, decoder, inputs = model.encoder, model.decoder, factories.create_batch([2])["net_input"]
    key_size = decoder.encoder_output_sizes.keys

    def run_cell(x, state, *weights):
        parameters = dict(zip(["weight_ih", "bias_ih", "weight_hh", "bias_hh"], weights, strict=True))
        return torch.func.functional_call(cell_class(len(x), len(state)), parameters, (x, state))

    def run_direction(direction, embeddings):
        states = [torch.zeros(6, dtype=torch.float64)]
        for embedding in embeddings:
            layers = (encoder.from_input[direction], encoder.from_state[direction])
            states.append(
                run_cell(embedding, states[-1], *(p for layer in layers for p in layer.parameters()))
            )
        return torch.stack(states[1:])

    embeddings = encoder.embed_tokens(inputs["src_tokens"][0])
    h = torch.cat([run_direction(0, embeddings), run_direction(1, embeddings.flip(0)).flip(0)], dim=1)
    U, C = encoder.to_keys_and_values.weight[:key_size], encoder.to_keys_and_values.weight[key_size:]
    W, b = decoder.from_state.weight, decoder.from_state.bias
    state, logits = encoder.to_initial_state(h.mean(0)).tanh(), []
    for embedding in decoder.embed_tokens(inputs["prev_output_tokens"][0]):
        context = h.mean(0)
        if key_size:
            context = (
                decoder.attention_score((W[:key_size] @ state + b[:key_size] + h @ U.T).tanh())[:, 0].softmax(
                    0
                )
                @ h
            )
        input_weight = torch.cat([decoder.from_input.weight, C], dim=1)
        state = run_cell(
            torch.cat([embedding, context]),
            state,
            input_weight,
            decoder.from_input.bias,
            W[key_size:],
            b[key_size:],
        )
        logits.append(decoder.output_projection(state))

    torch.stack(logits).sin().sum().backward()
    expected_gradient, actual = factories.pop_gradient(model), model(**inputs)[0][0]
    actual.sin().sum().backward()
    torch.testing.assert_close(actual, torch.stack(logits))
    torch.testing.assert_close(factories.pop_gradient(model), expected_gradient)


@pytest.mark.parametrize("model_class", [TextbookRNNsearch, PrecomputingRNNsearch])
def test_rnnsearch_matches_benchmark_reference(model_class):
    task, model = factories.build_model("rnnsearch")
    reference = model_class.build_model(
        factories.parse_config(factories.ARCHITECTURES["rnnsearch"]).model, task
    ).double()
    encoder, decoder, sizes = model.encoder, model.decoder, [10, 30]
    (U, C), (W, R) = encoder.to_keys_and_values.weight.split(sizes), decoder.from_state.weight.split(sizes)
    query_bias, state_bias = decoder.from_state.bias.split(sizes)
    weights = [
        encoder.embed_tokens.weight,
        *(
            getattr(layers[direction], name)
            for direction in (0, 1)
            for name in ("weight", "bias")
            for layers in (encoder.from_input, encoder.from_state)
        ),
        decoder.embed_tokens.weight,
        *encoder.to_initial_state.parameters(),
        *(torch.cat([W, U], dim=1), query_bias, decoder.attention_score.weight),
        *(torch.cat([decoder.from_input.weight, C], dim=1), R, decoder.from_input.bias, state_bias),
        *decoder.output_projection.parameters(),
    ]
    parameters = dict(zip(dict(reference.named_parameters()), weights, strict=True))
    sample, results = factories.create_batch(), []
    for logits, _ in (
        model(**sample["net_input"]),
        torch.func.functional_call(reference, parameters, (), sample["net_input"]),
    ):
        scored = logits[sample["target"] != factories.PAD]
        scored.sin().sum().backward()
        results.append((scored, factories.pop_gradient(model)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("flags", VARIANTS)
def test_incremental_decoding_matches_full_pass_when_rows_are_reordered(flags):
    _, model = factories.build_model("rnnsearch", flags)
    inputs = factories.create_batch()["net_input"]
    full, extra = model.eval()(**inputs)
    memory, state, rows = model.encoder(inputs["src_tokens"]), {}, torch.arange(3)
    for step, order in enumerate([[0, 0, 1, 1, 2, 2], [1, 0, 2, 2, 5, 4], [4, 5, 0, 1], [0, 1, 2, 3], [3]]):
        order = torch.tensor(order)
        rows, memory = rows[order], model.encoder.reorder_encoder_out(memory, order)
        model.decoder.reorder_incremental_state_scripting(state, order)
        logits, step_extra = model.decoder(inputs["prev_output_tokens"][rows, : step + 1], memory, state)
        torch.testing.assert_close(logits[:, -1], full[rows, step])
        # At the target's padding, attention depends on which rows this CPU skips.
        is_token = inputs["prev_output_tokens"][rows, step] != factories.PAD
        torch.testing.assert_close(
            step_extra["attn"][0][is_token, -1], extra["attn"][0][rows[is_token], step]
        )


@pytest.mark.parametrize("flags", VARIANTS)
def test_translation_and_attention_are_independent_of_padding(flags):
    task, model = factories.build_model("rnnsearch", flags, torch.float32)
    generator = SequenceGenerator([model], task.target_dictionary, beam_size=3, max_len_b=6)

    def translate_sentence(ids, left_pad):
        sample = factories.create_batch(ids, left_pad_source=left_pad)
        row = sample["id"].tolist().index(1)
        best, is_token = (
            generator.generate([model], sample)[row][0],
            sample["net_input"]["src_tokens"][row] != factories.PAD,
        )
        assert not best["attention"][~is_token].any()
        return best["tokens"], best["positional_scores"], best["attention"][is_token]

    for left_pad in (True, False):
        torch.testing.assert_close(translate_sentence([0, 1, 3], left_pad), translate_sentence([1], True))


def test_logits_are_independent_of_target_padding_side():
    _, model = factories.build_model("rnnsearch")
    left, right = (factories.create_batch(left_pad_target=side) for side in (True, False))
    torch.testing.assert_close(
        *(model(**sample["net_input"])[0][sample["target"] != factories.PAD] for sample in (left, right))
    )


def test_state_independent_matmuls_run_outside_time_loops():
    _, model = factories.build_model("rnnsearch")
    module_calls = []
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            module.register_forward_hook(lambda *_, name=name: module_calls.append(name))
    model(**factories.create_batch()["net_input"])
    assert {name for name in module_calls if module_calls.count(name) > 1} == {"decoder.attention_score"}


def test_dropout_applies_only_in_training():
    _, model = factories.build_model("rnnsearch", "--dropout 0.3")
    inputs = factories.create_batch()["net_input"]
    assert not torch.equal(model(**inputs)[0], model(**inputs)[0])
    assert torch.equal(model.eval()(**inputs)[0], model(**inputs)[0])

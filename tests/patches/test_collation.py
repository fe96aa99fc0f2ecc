import torch
from fairseq.data.language_pair_dataset import collate
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers.factories import EOS, PAD

sentences = st.lists(st.integers(0, 9), min_size=1, max_size=7).map(torch.tensor)
targets = sentences.filter(lambda tokens: PAD not in (tokens[0], tokens[-1]))


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    st.lists(st.tuples(sentences, targets), max_size=20),
    st.booleans(),
    st.booleans(),
    st.sampled_from([1, 1, 4]),
)
def test_collate_matches_fairseq(pairs, left_pad_source, left_pad_target, multiple):
    samples = [
        {"id": index, "source": source, "target": target} for index, (source, target) in enumerate(pairs)
    ]
    actual, expected = (
        function(samples, PAD, EOS, left_pad_source, left_pad_target, pad_to_multiple=multiple)
        for function in (collate, collate.__wrapped__)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_decoder_input_has_padding_of_bucketed_target():
    for target, expected in (([5, EOS, PAD], [EOS, 5, PAD]), ([PAD, 5, EOS], [PAD, EOS, 5])):
        batch = collate(
            [{"id": 0, "source": torch.tensor([4, EOS]), "target": torch.tensor(target)}], PAD, EOS
        )
        assert batch["net_input"]["prev_output_tokens"].tolist() == [expected]

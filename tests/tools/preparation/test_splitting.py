import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_advreg_tools.errors import TooFewPairsError
from fairseq_advreg_tools.preparation.pairs import Sentence, store_pairs
from fairseq_advreg_tools.preparation.splitting import SplitConfig, split_pairs


def split_to_lists(pairs, config):
    return {name: list(split) for name, split in split_pairs(store_pairs(pairs), config).items()}


def make_pairs(edges):
    return [(Sentence(*[f"s{left}"] * 3), Sentence(*[f"t{right}"] * 3)) for left, right in edges]


UNRELATED_PAIRS = make_pairs((n, n) for n in range(100, 130))


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.sets(st.tuples(st.integers(0, 25), st.integers(0, 25)), max_size=30), st.integers(0, 9), st.randoms()
)
def test_splits_are_disjoint_and_independent_of_row_order_and_direction(edges, seed, random):
    pairs, config = make_pairs(edges) + UNRELATED_PAIRS, SplitConfig(seed, valid_size=7, test_size=9)
    splits = split_to_lists(pairs, config)
    assert (len(splits["valid"]), len(splits["test"])) == (7, 9)
    assert sorted(itertools.chain(*splits.values())) == sorted(pairs)
    for one, other in itertools.combinations(splits.values(), 2):
        assert set(itertools.chain(*one)).isdisjoint(itertools.chain(*other))

    reverse = split_to_lists([pair[::-1] for pair in random.sample(pairs, len(pairs))], config)
    assert {name: [pair[::-1] for pair in split] for name, split in reverse.items()} == splits


def test_train_size_does_not_affect_splits_but_seed_does():
    full_splits = split_to_lists(UNRELATED_PAIRS, SplitConfig(1))
    assert [len(split) for split in full_splits.values()] == [24, 3, 3]
    assert split_to_lists(UNRELATED_PAIRS, SplitConfig(1, train_size=5)) == full_splits
    assert split_to_lists(UNRELATED_PAIRS, SplitConfig(2))["test"] != full_splits["test"]


def test_too_few_pairs_are_rejected():
    with pytest.raises(
        TooFewPairsError, match="30 are left after filtering, for 25 train, 3 valid and 3 test"
    ):
        split_to_lists(UNRELATED_PAIRS, SplitConfig(1, train_size=25))
    with pytest.raises(TooFewPairsError, match="30 form 1 groups"):
        split_to_lists(make_pairs((0, n) for n in range(30)), SplitConfig(1))

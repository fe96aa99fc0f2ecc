"""Seeded splitting of one corpus into train, valid and test sets that share no sentence.

The union-find is written here because a graph library would keep an object per pair in memory.
"""

import hashlib
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter

from fairseq_advreg_tools.errors import TooFewPairsError
from fairseq_advreg_tools.preparation.pairs import Pair, PairList, Splits, hash_key

_MAX_DEFAULT_HELD_OUT_SIZE = 1000

# The indices of pairs that are linked by shared sentences, and so must be in the same split.
Group = tuple[int, ...]


@dataclass(frozen=True)
class SplitConfig:
    """The split flags. A size of None selects the default. The field names are stored in the manifest."""

    seed: int
    train_size: int | None = None
    valid_size: int | None = None
    test_size: int | None = None


def check_pair_count(pair_count: int, config: SplitConfig) -> None:
    """Raise TooFewPairsError if `pair_count` is too small even before filtering. Default sizes count as 1."""
    required_count = sum(size or 1 for size in (config.train_size, config.valid_size, config.test_size))
    if pair_count < required_count:
        raise TooFewPairsError(
            f"too few pairs: {pair_count} were read, and the three splits need at least {required_count}; "
            "pass a larger corpus, or lower --train-size, --valid-size or --test-size"
        )


def split_pairs(pairs: PairList, config: SplitConfig) -> Splits:
    """Split `pairs`. Test is filled first, then valid. Train gets all other pairs, in random order.

    Raises:
        TooFewPairsError: The requested sizes cannot be filled.
    """
    default_size = max(1, min(_MAX_DEFAULT_HELD_OUT_SIZE, len(pairs) // 10))
    valid_size, test_size = config.valid_size or default_size, config.test_size or default_size
    if len(pairs) < (config.train_size or 1) + valid_size + test_size:
        raise TooFewPairsError(
            f"too few pairs: {len(pairs)} are left after filtering, for {config.train_size or 'at least 1'} "
            f"train, {valid_size} valid and {test_size} test; lower --train-size, --valid-size or "
            "--test-size, or raise --max-length"
        )

    groups = _shuffle_groups(_find_connected_groups(pairs), pairs, config.seed)
    test_indices, remaining_groups = _take_groups(groups, test_size)
    valid_indices, remaining_groups = _take_groups(remaining_groups, valid_size)
    if len(test_indices) < test_size or len(valid_indices) < valid_size:
        raise TooFewPairsError(
            f"too few unrelated pairs for {valid_size} valid and {test_size} test: pairs that share a "
            f"sentence stay in one split, and these {len(pairs)} form {len(groups)} groups, the largest of "
            f"{max(map(len, groups))}; change --valid-size or --test-size"
        )
    return {
        "train": pairs.select(chain.from_iterable(remaining_groups)),
        "valid": pairs.select(valid_indices),
        "test": pairs.select(test_indices),
    }


def _find_connected_groups(pairs: PairList) -> Iterable[Group]:
    """Return the connected components of the graph whose nodes are sentences and whose edges are pairs."""
    parents = array("q", range(len(pairs)))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for side in (0, 1):
        first_index_by_hash: dict[bytes, int] = {}
        for index, pair in enumerate(pairs):
            first_index = first_index_by_hash.setdefault(hash_key(pair[side].key), index)
            parents[find_root(index)] = find_root(first_index)
    return (tuple(group) for _, group in groupby(sorted(range(len(pairs)), key=find_root), find_root))


def _shuffle_groups(groups: Iterable[Group], pairs: PairList, seed: int) -> list[Group]:
    """Order the groups, and the pairs in each, by a function of only the sentences and `seed`."""

    def hash_group(group: Group) -> bytes:
        keys, _ = _get_undirected_sort_key(pairs[group[0]])
        return hashlib.sha256("\t".join([str(seed), *keys]).encode()).digest()

    def sort_group(group: Group) -> Group:
        if len(group) == 1:
            return group
        return tuple(sorted(group, key=lambda index: _get_undirected_sort_key(pairs[index])))

    hashed_groups = sorted((hash_group(group), group) for group in map(sort_group, groups))
    shuffled_groups = []
    for _, entries in groupby(hashed_groups, key=itemgetter(0)):
        tied_groups = [group for _, group in entries]
        if len(tied_groups) > 1:  # (a, b) and (b, a) have the same hash.
            tied_groups.sort(key=lambda group: pairs[group[0]])
        shuffled_groups += tied_groups
    return shuffled_groups


def _get_undirected_sort_key(pair: Pair) -> tuple[list[str], Pair]:
    """Ignore the translation direction, so that a reverse model gets the same splits."""
    return sorted(sentence.key for sentence in pair), pair


def _take_groups(groups: list[Group], max_pair_count: int) -> tuple[list[int], list[Group]]:
    """Greedily take the groups that fit in `max_pair_count`. Return their indices and the other groups."""
    indices: list[int] = []
    remaining_groups = []
    for group in groups:
        if len(indices) + len(group) <= max_pair_count:
            indices += group
        else:
            remaining_groups.append(group)
    return indices, remaining_groups

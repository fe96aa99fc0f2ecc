"""Filters for sentence pairs.

Each returns the remaining pairs, and adds the number of dropped pairs to `drop_counts` under a reason.
The reasons are stored in the manifest, so rewording one changes the manifest's checksum.
"""

import html
import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from itertools import chain, compress, count

import regex

from fairseq_advreg_tools.dataset import PrepareConfig, PreparedDataset
from fairseq_advreg_tools.pipeline import LanguageProcessor
from fairseq_advreg_tools.preparation.pairs import Pair, PairList, Splits, hash_key
from fairseq_advreg_tools.text.bpe import MAX_WORD_CHARACTERS
from fairseq_advreg_tools.text.normalization import straighten_quotes

TRAIN_SIZE_DROP_REASON = "beyond --train-size"
# Turkish and English lowercase I and İ differently.
_FOLD_DOTLESS_I = str.maketrans({"ı": "i", "\N{COMBINING DOT ABOVE}": None})
# (?r) matches backwards from the end of the string.
_FINAL_PUNCTUATION = regex.compile(
    r"""(?r)(?:[\p{Terminal_Punctuation}\p{Quotation_Mark}… ]|&quot;|&apos;)*"""
)
# fairseq's default --max-source-positions, and that of BERT-like encoders, less two special symbols.
_MAX_SUBWORDS, _MAX_PRETRAINED_SUBWORDS = 1022, 510


def format_drop_counts(drop_counts: Counter[str]) -> str:
    """Describe `drop_counts` for an error message, as in `dropped: 2 duplicate`."""
    return "dropped: " + (
        "; ".join(f"{total} {reason}" for reason, total in (+drop_counts).items()) or "none"
    )


def filter_pairs(
    pairs: PairList, predicate: Callable[[Pair], bool], drop_counts: Counter[str], reason: str
) -> PairList:
    """Keep the pairs for which `predicate` is true."""
    kept_pairs = pairs.select(compress(count(), map(predicate, pairs)))
    drop_counts[reason] += len(pairs) - len(kept_pairs)
    return kept_pairs


def drop_empty_pairs(pairs: PairList, drop_counts: Counter[str]) -> PairList:
    """Drop the pairs with an empty side."""

    def has_both_sides(pair: Pair) -> bool:
        return bool(pair[0].tokenized and pair[1].tokenized)

    return filter_pairs(pairs, has_both_sides, drop_counts, "one side is empty")


def drop_long_pairs(pairs: PairList, max_length: int, drop_counts: Counter[str]) -> PairList:
    """Drop the pairs with more than `max_length` tokens, or with an extremely long token, on either side."""

    def is_within_limit(pair: Pair) -> bool:
        return max(pair[0].tokenized.count(" "), pair[1].tokenized.count(" ")) < max_length

    def has_no_long_token(pair: Pair) -> bool:
        text = f"{pair[0].tokenized} {pair[1].tokenized}"
        return len(text) <= MAX_WORD_CHARACTERS or max(map(len, text.split())) <= MAX_WORD_CHARACTERS

    pairs = filter_pairs(pairs, is_within_limit, drop_counts, f"longer than {max_length} tokens")
    return filter_pairs(
        pairs, has_no_long_token, drop_counts, f"a token is over {MAX_WORD_CHARACTERS} characters"
    )


def drop_pairs_beyond_positions(
    pairs: PairList, processors: Sequence[LanguageProcessor], config: PrepareConfig, drop_counts: Counter[str]
) -> PairList:
    """Drop the pairs with more subwords than a model has positions by default, or than a higher `max_length`.

    fairseq skips such a pair in train, but raises an exception for one in valid.
    """
    max_count = max(config.max_length, _MAX_PRETRAINED_SUBWORDS if config.source_tokenizer else _MAX_SUBWORDS)

    def is_within_limit(pair: Pair) -> bool:
        for sentence, processor in zip(pair, processors, strict=True):
            text = (
                sentence.raw
                if processor.uses_pretrained_tokenizer
                else processor.apply_casing(sentence.tokenized)
            )
            if processor.segment(text).count(" ") >= max_count:
                return False
        return True

    return filter_pairs(pairs, is_within_limit, drop_counts, f"over {max_count} subwords, in valid")


def drop_unbalanced_pairs(pairs: PairList, max_ratio: float, drop_counts: Counter[str]) -> PairList:
    """Drop the pairs in which one side has more than `max_ratio` times as many tokens as the other."""

    def is_balanced(pair: Pair) -> bool:
        min_length, max_length = sorted(sentence.tokenized.count(" ") + 1 for sentence in pair)
        return max_length <= max_ratio * min_length

    reason = f"one side is over {max_ratio} times as long as the other"
    return filter_pairs(pairs, is_balanced, drop_counts, reason)


def drop_duplicate_pairs(pairs: PairList, drop_counts: Counter[str]) -> PairList:
    """Keep one of the pairs with equal keys: the minimum, so that the choice is independent of row order."""
    index_by_hash: dict[bytes, int] = {}
    for index, pair in enumerate(pairs):
        pair_hash = hash_key(f"{pair[0].key}\t{pair[1].key}")
        if pair_hash not in index_by_hash or pair < pairs[index_by_hash[pair_hash]]:
            index_by_hash[pair_hash] = index
    drop_counts["duplicate"] += len(pairs) - len(index_by_hash)
    return pairs.select(index_by_hash.values())


def remove_split_overlap(splits: Splits, drop_counts_by_split: Mapping[str, Counter[str]]) -> Splits:
    """Deduplicate train, then drop from train and valid each pair that shares a side with a later split."""
    splits = splits | {"train": drop_duplicate_pairs(splits["train"], drop_counts_by_split["train"])}
    for name in ("train", "valid"):
        for held_out_name in (other for other in splits if other not in ("train", name)):
            splits[name] = drop_overlapping_pairs(
                splits[name], splits[held_out_name], held_out_name, drop_counts_by_split[name]
            )
    return splits


def drop_overlapping_pairs(
    pairs: PairList, held_out_pairs: PairList, held_out_name: str, drop_counts: Counter[str]
) -> PairList:
    """Drop the pairs whose source or target is in `held_out_pairs`, ignoring final punctuation."""
    source_keys, target_keys = (
        {_strip_final_punctuation(pair[side].key) for pair in held_out_pairs} for side in (0, 1)
    )

    def is_disjoint(pair: Pair) -> bool:
        return (
            _strip_final_punctuation(pair[0].key) not in source_keys
            and _strip_final_punctuation(pair[1].key) not in target_keys
        )

    return filter_pairs(pairs, is_disjoint, drop_counts, f"source or target is also in {held_out_name}")


def _strip_final_punctuation(key: str) -> str:
    """Also strip the ¿ or ¡ that pairs with it. A key of only punctuation is unchanged."""
    return key[: _FINAL_PUNCTUATION.match(key).start()].lstrip("¿¡ ") or key


def read_held_out_keys(datasets: Sequence[PreparedDataset]) -> set[str]:
    """Return the keys, for `drop_held_out_pairs`, of every valid and test sentence in `datasets`."""
    keys: set[str] = set()
    for dataset in datasets:
        for split in dataset.manifest.kept.keys() - {"train"}:
            dataset.verify_checksums(split)
            keys.update(map(_make_cross_dataset_key, chain.from_iterable(dataset.read_pairs(split))))
    return keys


def get_apart_from_setting(held_out_keys: Set[str]) -> dict[str, str]:
    """Return the manifest's `apart_from` setting, or an empty dict if there are no keys."""
    # Omitted rather than null: the recipes identify a dataset by the checksum of its manifest.
    if not held_out_keys:
        return {}
    digest = hash_key("\n".join(sorted(held_out_keys))).hex()[:8]
    return {"apart_from": f"{len(held_out_keys)} sentences, digest {digest}"}


def drop_held_out_pairs(pairs: PairList, held_out_keys: Set[str], drop_counts: Counter[str]) -> PairList:
    """Drop the pairs with a side that is held out in an `--apart-from` dataset."""
    stripped_keys = set(map(_strip_final_punctuation, held_out_keys))

    def is_disjoint(pair: Pair) -> bool:
        keys = (_make_cross_dataset_key(sentence.raw) for sentence in pair)
        return stripped_keys.isdisjoint(map(_strip_final_punctuation, keys))

    if not held_out_keys:
        return pairs
    return filter_pairs(pairs, is_disjoint, drop_counts, "source or target is held out in --apart-from")


def _make_cross_dataset_key(sentence: str) -> str:
    """Return a key that is independent of the language and the tokenizer, which differ between datasets."""
    return "".join(straighten_quotes(html.unescape(sentence)).casefold().translate(_FOLD_DOTLESS_I).split())


def sample_pairs(pairs: PairList, max_count: int | None, drop_counts: Counter[str]) -> PairList:
    """Keep a fixed random sample in corpus order. A smaller sample is a subset of every larger one."""
    # Unlike shuffle(), random() is guaranteed to return the same sequence in every Python version.
    rng = random.Random(1)
    indices = sorted(range(len(pairs)), key=lambda _: rng.random())[:max_count]
    drop_counts[TRAIN_SIZE_DROP_REASON] += len(pairs) - len(indices)
    return pairs.select(sorted(indices))

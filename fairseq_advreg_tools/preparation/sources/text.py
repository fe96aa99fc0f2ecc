"""`prepare text`: a user's own files, in any format of `read_corpus`."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from fairseq_advreg_tools.dataset import PrepareConfig, PreparedDataset, get_test_split_name
from fairseq_advreg_tools.errors import ConfigurationError, TooFewPairsError, format_setting_change
from fairseq_advreg_tools.fileio import compute_sha256
from fairseq_advreg_tools.preparation import filters
from fairseq_advreg_tools.preparation.defaults import TEXT_DEFAULTS
from fairseq_advreg_tools.preparation.pairs import Splits, store_pairs
from fairseq_advreg_tools.preparation.sources.base import (
    Corpora,
    CorpusSource,
    SplitResult,
    apply_defaults,
    tokenize_corpora,
)
from fairseq_advreg_tools.preparation.splitting import SplitConfig, split_pairs
from fairseq_advreg_tools.readers.corpus import Corpus, ReadOptions
from fairseq_advreg_tools.readers.formats import read_corpus


class TextSource(CorpusSource):
    """A training corpus, with or without valid and test sets.

    Args:
        train_paths: The training set, as `read_corpus` takes it.
        valid_path: The validation set, or None to split it off the training set.
        test_paths: They become the splits `test`, `test1` and so on. If there is none, one is split off.
        encoding: See `ReadOptions`.
        columns: See `ReadOptions`.
        train_size: The maximum number of training pairs, or None for all.
        keep_overlap: Keep duplicates, and sentences that occur in several splits.
        reference_dataset: The `--like` dataset, whose config and models are reused.
        apart_from: Datasets whose valid and test sentences are dropped from train.
    """

    name = "text"
    has_user_input = True

    def __init__(
        self,
        train_paths: Sequence[Path],
        valid_path: Path | None,
        test_paths: Sequence[Path],
        *,
        encoding: str = "utf-8",
        columns: tuple[str | None, str | None] = (None, None),
        train_size: int | None = None,
        keep_overlap: bool = False,
        reference_dataset: PreparedDataset | None = None,
        apart_from: Sequence[PreparedDataset] = (),
    ) -> None:
        self._paths = {"train": train_paths} | ({"valid": [valid_path]} if valid_path else {})
        self._paths |= {get_test_split_name(index): [path] for index, path in enumerate(test_paths)}
        self._encoding, self._columns = encoding, columns
        self._train_size, self._keep_overlap = train_size, keep_overlap
        self.reference_dataset = reference_dataset
        self._held_out_keys = filters.read_held_out_keys(apart_from)

    def make_config(self, overrides: dict[str, Any]) -> PrepareConfig:
        if self.reference_dataset:
            return _inherit_config(self.reference_dataset, overrides)
        return apply_defaults(TEXT_DEFAULTS, overrides)

    def read_corpora(self, config: PrepareConfig) -> Corpora:
        # The small held-out files are read first, so that an error in them is reported immediately.
        options = ReadOptions(config.language_codes, self._encoding, self._columns)
        corpora = {split: read_corpus(paths, options) for split, paths in reversed(self._paths.items())}
        return {split: corpora[split] for split in self._paths}

    def make_splits(self, corpora: Corpora, config: PrepareConfig) -> SplitResult:
        splits, drop_counts = tokenize_corpora(corpora, config)
        train = filters.drop_long_pairs(splits["train"], config.max_length, drop_counts["train"])
        splits["train"] = filters.drop_held_out_pairs(train, self._held_out_keys, drop_counts["train"])
        if not {"valid", "test"} <= splits.keys():
            splits = _add_missing_splits(splits, drop_counts["train"])
        if not self._keep_overlap:
            counts_by_split = {name: drop_counts.get(name, drop_counts["train"]) for name in splits}
            splits = filters.remove_split_overlap(splits, counts_by_split)
        splits["train"] = filters.sample_pairs(splits["train"], self._train_size, drop_counts["train"])
        return SplitResult(splits, drop_counts)

    def get_settings(self) -> dict[str, Any]:
        return {
            "keep_overlap": self._keep_overlap,
            "like": _hash_model_files(self.reference_dataset) if self.reference_dataset else None,
            "train_size": self._train_size,
            **filters.get_apart_from_setting(self._held_out_keys),
        }

    def get_manifest_fields(self, corpora: Corpora, config: PrepareConfig) -> dict[str, Any]:
        """Inherit the original name, such as tst2013, of each split that equals the reference dataset's."""
        dataset = self.reference_dataset
        if not (dataset and self._keep_overlap):
            return {}
        original_names = {
            split: name
            for split, name in dataset.manifest.sets.items()
            if split in corpora and _equals_split(corpora[split], config, dataset, split)
        }
        return {"sets": original_names}


def _add_missing_splits(splits: Splits, drop_counts: Counter[str]) -> Splits:
    """Move a random sample of train to valid and to test, unless `splits` has that split."""
    pairs = filters.drop_duplicate_pairs(splits["train"], drop_counts)
    try:
        sampled = split_pairs(pairs, SplitConfig(seed=1))
    except TooFewPairsError as error:
        raise TooFewPairsError(
            f"cannot split a valid and a test set off {len(pairs)} pairs "
            f"({filters.format_drop_counts(drop_counts)}): "
            "pass more pairs with distinct sentences, or --valid and --test"
        ) from error
    unused = (sampled[name] for name in sampled if name in splits)
    return sampled | splits | {"train": store_pairs(chain.from_iterable(unused))}


def _inherit_config(dataset: PreparedDataset, overrides: dict[str, Any]) -> PrepareConfig:
    """Return the config of `dataset`. `overrides` may change only the direction and `max_length`."""
    config = dataset.get_config_for_direction(overrides["source_lang"], overrides["target_lang"])
    config = replace(config, max_length=overrides.get("max_length", config.max_length))
    for name, value in overrides.items():
        if value != getattr(config, name):
            raise ConfigurationError(
                f"{dataset.directory} was prepared with "
                f"{format_setting_change(name, getattr(config, name), value)}: omit that flag or --like"
            )
    return config


def _hash_model_files(dataset: PreparedDataset) -> str:
    checksums = " ".join(compute_sha256(dataset.directory / name) for name in dataset.list_model_files())
    return hashlib.sha256(checksums.encode()).hexdigest()[:16]


def _equals_split(corpus: Corpus, config: PrepareConfig, dataset: PreparedDataset, split: str) -> bool:
    if not all(dataset.get_raw_path(split, code).is_file() for code in config.language_codes):
        return False
    step = 1 if config.language_codes == dataset.config.language_codes else -1
    return list(corpus.pairs) == [pair[::step] for pair in dataset.read_pairs(split)]

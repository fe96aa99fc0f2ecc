"""`prepare tatoeba`: one corpus, split at random."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fairseq_advreg_tools.dataset import PrepareConfig, PreparedDataset
from fairseq_advreg_tools.errors import TooFewPairsError
from fairseq_advreg_tools.preparation import filters
from fairseq_advreg_tools.preparation.defaults import TEXT_DEFAULTS
from fairseq_advreg_tools.preparation.sources.base import (
    Corpora,
    CorpusSource,
    SplitResult,
    apply_defaults,
    check_distinct_languages,
    tokenize_corpora,
)
from fairseq_advreg_tools.preparation.splitting import SplitConfig, check_pair_count, split_pairs
from fairseq_advreg_tools.readers.download import download_manythings
from fairseq_advreg_tools.readers.tatoeba import read_tatoeba

logger = logging.getLogger(__name__)

_CORPUS_NAME = "all"


class TatoebaSource(CorpusSource):
    """A Tatoeba corpus.

    Args:
        path: Any input that `read_tatoeba` accepts. If None, the manythings archive is downloaded.
        split_config: The seed and the split sizes.
        first_column: The language of a table's first column. If None, it is detected.
        mirror_url: Replaces manythings.org.
        apart_from: Datasets whose valid and test sentences are dropped before splitting.
    """

    name = "tatoeba"
    has_user_input = True

    def __init__(
        self,
        path: Path | None,
        split_config: SplitConfig,
        *,
        first_column: str | None = None,
        mirror_url: str | None = None,
        apart_from: Sequence[PreparedDataset] = (),
    ) -> None:
        self._path, self._split_config = path, split_config
        self._first_column, self._mirror_url = first_column, mirror_url
        self._held_out_keys = filters.read_held_out_keys(apart_from)

    def make_config(self, overrides: dict[str, Any]) -> PrepareConfig:
        config = apply_defaults(TEXT_DEFAULTS, overrides)
        check_distinct_languages(config)
        return config

    def read_corpora(self, config: PrepareConfig) -> Corpora:
        path = self._path or download_manythings(config.languages, self._mirror_url)
        return {_CORPUS_NAME: read_tatoeba(path, config.language_codes, self._first_column)}

    def make_splits(self, corpora: Corpora, config: PrepareConfig) -> SplitResult:
        # Checked before tokenization, which is slow and cannot increase the count.
        check_pair_count(len(corpora[_CORPUS_NAME].pairs), self._split_config)
        pairs_by_corpus, drop_counts_by_corpus = tokenize_corpora(corpora, config)
        drop_counts = drop_counts_by_corpus[_CORPUS_NAME]
        pairs = filters.drop_long_pairs(pairs_by_corpus.pop(_CORPUS_NAME), config.max_length, drop_counts)
        pairs = filters.drop_duplicate_pairs(pairs, drop_counts)
        pairs = filters.drop_held_out_pairs(pairs, self._held_out_keys, drop_counts)
        try:
            splits = split_pairs(pairs, self._split_config)
        except TooFewPairsError as error:
            raise TooFewPairsError(f"{error} ({filters.format_drop_counts(drop_counts)})") from error
        # The splitter links only equal sentences, so that valid and test are the same in every release.
        train = splits["train"]
        for name in ("valid", "test"):
            train = filters.drop_overlapping_pairs(train, splits[name], name, drop_counts)
        train_size = self._split_config.train_size
        if train_size and len(train) < train_size:
            logger.warning(
                "Only %d of --train-size %d pairs do not overlap valid or test", len(train), train_size
            )
        splits["train"] = train[:train_size]
        drop_counts[filters.TRAIN_SIZE_DROP_REASON] = len(train) - len(splits["train"])
        return SplitResult(splits, drop_counts_by_corpus)

    def get_settings(self) -> dict[str, Any]:
        return asdict(self._split_config) | filters.get_apart_from_setting(self._held_out_keys)

"""The protocol between a `prepare` subcommand and `build_dataset`, and helpers for its implementations."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Protocol

from fairseq_advreg_tools.dataset import PrepareConfig, PreparedDataset
from fairseq_advreg_tools.errors import ConfigurationError
from fairseq_advreg_tools.preparation.defaults import Defaults
from fairseq_advreg_tools.preparation.filters import drop_empty_pairs
from fairseq_advreg_tools.preparation.pairs import Splits, store_pairs, tokenize_pairs
from fairseq_advreg_tools.readers.corpus import Corpus

Corpora = dict[str, Corpus]


@dataclass(frozen=True)
class SplitResult:
    """The pairs by split name, and the filters' drop counts by corpus name and reason."""

    splits: Splits
    drop_counts: dict[str, Counter[str]]


class CorpusSource(Protocol):
    """Provides the config, the sentence pairs and the splits of one kind of corpus.

    Attributes:
        name: The `prepare` subcommand, stored in the manifest as `corpus`.
        reference_dataset: If not None, its models and dictionaries are copied instead of learned.
        has_user_input: Whether the corpora need `check_corpora`, unlike a release or a prepared dataset.
    """

    name: str
    reference_dataset: PreparedDataset | None = None
    has_user_input: bool = False

    def make_config(self, overrides: dict[str, Any]) -> PrepareConfig:
        """Combine this source's defaults with `overrides`, the `PrepareConfig` fields that the user set."""

    def read_corpora(self, config: PrepareConfig) -> Corpora:
        """Read the input. This also runs for an up-to-date dataset, so it must not tokenize."""

    def make_splits(self, corpora: Corpora, config: PrepareConfig) -> SplitResult:
        """Tokenize, filter and split `corpora`, without modifying them."""

    def get_settings(self) -> dict[str, Any]:
        """Return the source-specific settings, which a rerun compares with the manifest."""
        return {}

    def get_manifest_fields(self, corpora: Corpora, config: PrepareConfig) -> dict[str, Any]:
        """Return the optional `Manifest` fields that describe the result of `read_corpora`."""
        return {}


def apply_defaults(defaults: Defaults, overrides: dict[str, Any]) -> PrepareConfig:
    """Return the config with `overrides` applied to `defaults`. `--words` cancels a default merge count."""
    fields: dict[str, Any] = defaults | overrides
    if overrides.get("words"):
        fields["bpe_merges"] = None
    return PrepareConfig(**fields)


def check_distinct_languages(config: PrepareConfig) -> None:
    """Reject two variants of one language, such as pt_BR and pt_PT. Only `prepare text` supports those."""
    source_language, target_language = config.languages
    if source_language == target_language:
        raise ConfigurationError(f"both sides are {source_language.name}: pass another --target-lang")


def tokenize_corpora(corpora: Corpora, config: PrepareConfig) -> tuple[Splits, dict[str, Counter[str]]]:
    """Return the tokenized pairs without those that have an empty side, and the drop counts, by corpus."""
    drop_counts: dict[str, Counter[str]] = {name: Counter() for name in corpora}
    pairs_by_corpus = {
        name: drop_empty_pairs(store_pairs(tokenize_pairs(corpus.pairs, config)), drop_counts[name])
        for name, corpus in corpora.items()
    }
    return pairs_by_corpus, drop_counts

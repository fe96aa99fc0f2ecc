"""`prepare mix`: prepared datasets with one target language, combined into a multilingual corpus."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from fairseq_advreg_tools.dataset import PrepareConfig, PreparedDataset, get_test_split_name
from fairseq_advreg_tools.errors import ConfigurationError, format_flag
from fairseq_advreg_tools.preparation.filters import remove_split_overlap
from fairseq_advreg_tools.preparation.sources.base import Corpora, CorpusSource, SplitResult, tokenize_corpora
from fairseq_advreg_tools.readers.corpus import Corpus
from fairseq_advreg_tools.readers.disk_list import DiskBackedList
from fairseq_advreg_tools.text.languages import get_language

MULTIPLE_LANGUAGES_CODE = "mul"  # Defined by ISO 639-2.


class _InputSplit(NamedTuple):
    dataset: PreparedDataset
    split: str
    label: str  # DIRECTORY_NAME/ORIGINAL_SPLIT_NAME, for the manifest.
    checksum: str


class MixSource(CorpusSource):
    """Concatenates the train sets and the valid sets of `datasets`. Each test set stays a separate split."""

    name = "mix"

    def __init__(self, datasets: Sequence[PreparedDataset]) -> None:
        directories = [dataset.directory.resolve() for dataset in datasets]
        if len(set(directories)) < len(directories):
            raise ConfigurationError("a directory is given twice")
        for dataset in datasets[1:]:
            _check_compatibility(datasets[0], dataset)
        names = [directory.name for directory in directories]
        self._datasets = datasets
        self._labels = [
            name if names.count(name) == 1 else f"{name}#{position}" for position, name in enumerate(names, 1)
        ]
        self._test_splits = {
            get_test_split_name(index): split
            for index, split in enumerate(self._find_distinct_splits("test"))
        }

    def make_config(self, overrides: dict[str, Any]) -> PrepareConfig:
        """Inherit the languages, tokenizer and casing. `overrides` has only the segmentation flags."""
        configs = [dataset.config for dataset in self._datasets]
        has_one_source_language = _is_same_language(*(config.source_lang for config in configs))
        return PrepareConfig(
            source_lang=configs[0].source_lang if has_one_source_language else MULTIPLE_LANGUAGES_CODE,
            target_lang=configs[0].target_lang,
            tokenizer=configs[0].tokenizer,
            case=configs[0].case,
            max_length=max(config.max_length for config in configs),
            **overrides,
        )

    def read_corpora(self, config: PrepareConfig) -> Corpora:
        corpora = {name: _concatenate_splits(self._find_distinct_splits(name)) for name in ("train", "valid")}
        return corpora | {name: _concatenate_splits([split]) for name, split in self._test_splits.items()}

    def make_splits(self, corpora: Corpora, config: PrepareConfig) -> SplitResult:
        splits, drop_counts = tokenize_corpora(corpora, config)
        return SplitResult(remove_split_overlap(splits, drop_counts), drop_counts)

    def get_manifest_fields(self, corpora: Corpora, config: PrepareConfig) -> dict[str, Any]:
        return {"sets": {name: split.label for name, split in self._test_splits.items()}}

    def _find_distinct_splits(self, name_prefix: str) -> list[_InputSplit]:
        """Deduplicate by checksum: a dataset of extra training text usually repeats the held-out sets."""
        split_by_checksum: dict[str, _InputSplit] = {}
        for dataset, dataset_label in zip(self._datasets, self._labels, strict=True):
            for split in (name for name in dataset.manifest.kept if name.startswith(name_prefix)):
                checksum = "-".join(dataset.verify_checksums(split))
                label = f"{dataset_label}/{dataset.get_original_split_name(split)}"
                split_by_checksum.setdefault(checksum, _InputSplit(dataset, split, label, checksum))
        return list(split_by_checksum.values())


def _is_same_language(*language_codes: str) -> bool:
    """Return True for tr and tur, but False for pt_BR and pt_PT."""
    return len({(get_language(code), code.partition("_")[2].lower()) for code in language_codes}) == 1


def _check_compatibility(first: PreparedDataset, second: PreparedDataset) -> None:
    for name in ("target_lang", "tokenizer", "case"):
        expected, actual = getattr(first.config, name), getattr(second.config, name)
        if not (_is_same_language(expected, actual) if name == "target_lang" else expected == actual):
            raise ConfigurationError(
                f"{first.directory} has {format_flag(name)} {expected}, but {second.directory} has {actual}: "
                "prepare them with the same value"
            )


def _concatenate_splits(splits: list[_InputSplit]) -> Corpus:
    pairs = chain.from_iterable(split.dataset.read_pairs(split.split) for split in splits)
    return Corpus(DiskBackedList(pairs), {split.label: split.checksum for split in splits}, "prepared")

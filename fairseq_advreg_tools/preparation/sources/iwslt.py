"""`prepare iwslt`: the setups of Sato et al. (2019) and of fairseq's IWSLT14 benchmark."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from fairseq_advreg_tools.dataset import PrepareConfig
from fairseq_advreg_tools.errors import ConfigurationError
from fairseq_advreg_tools.preparation import filters
from fairseq_advreg_tools.preparation.defaults import IWSLT_DEFAULTS_BY_SETUP
from fairseq_advreg_tools.preparation.pairs import Pair, store_pairs, tokenize_pairs
from fairseq_advreg_tools.preparation.sources.base import (
    Corpora,
    CorpusSource,
    SplitResult,
    apply_defaults,
    check_distinct_languages,
)
from fairseq_advreg_tools.readers.corpus import Corpus
from fairseq_advreg_tools.readers.download import download_iwslt14, download_iwslt17
from fairseq_advreg_tools.readers.iwslt import IwsltRelease, decode_entities

_SATO_HELD_OUT_SETS = {"valid": "tst2012", "test": "tst2013", "test1": "tst2014"}
_IWSLT14_TEST_SETS = ("TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012")
_IWSLT14_MAX_LENGTH_RATIO = 1.5
_IWSLT14_VALID_STRIDE = 23


class _IwsltSource(CorpusSource):
    """The base class of the setups.

    Args:
        path: A release archive or directory. If None, a release is downloaded.
        train_size: The maximum number of training pairs, or None for all.
    """

    name = "iwslt"
    setup: str

    def __init__(self, path: Path | None, train_size: int | None = None) -> None:
        self._path, self._train_size = path, train_size

    def make_config(self, overrides: dict[str, Any]) -> PrepareConfig:
        config = apply_defaults(IWSLT_DEFAULTS_BY_SETUP[self.setup], overrides)
        check_distinct_languages(config)
        return config

    def get_settings(self) -> dict[str, Any]:
        return {"setup": self.setup, "train_size": self._train_size}


class SatoIwsltSource(_IwsltSource):
    """Trains on the transcripts, and uses one year's unfiltered test set for each other split."""

    setup = "sato"

    def read_corpora(self, config: PrepareConfig) -> Corpora:
        release = IwsltRelease(self._path or download_iwslt17(config.languages), config.languages)
        if release.year < 2016:
            raise ConfigurationError(
                f"the {release.year} release lacks tst2014: pass the 2016 or 2017 release, "
                "or --setup iwslt14 for the benchmark on the 2014 release"
            )
        self._release_year = release.year
        return {"train": release.read_training_set()} | {
            split: release.read_held_out_set(f"TED.{name}") for split, name in _SATO_HELD_OUT_SETS.items()
        }

    def make_splits(self, corpora: Corpora, config: PrepareConfig) -> SplitResult:
        splits = {}
        for name, corpus in corpora.items():
            decoded_pairs = (
                (decode_entities(source), decode_entities(target)) for source, target in corpus.pairs
            )
            splits[name] = store_pairs(tokenize_pairs(decoded_pairs, config))
        drop_counts: Counter[str] = Counter()
        train = filters.drop_empty_pairs(splits["train"], drop_counts)
        train = filters.drop_long_pairs(train, config.max_length, drop_counts)
        splits["train"] = filters.sample_pairs(train, self._train_size, drop_counts)
        return SplitResult(splits, {"train": drop_counts})

    def get_manifest_fields(self, corpora: Corpora, config: PrepareConfig) -> dict[str, Any]:
        return {"release": self._release_year, "sets": _SATO_HELD_OUT_SETS}


class Iwslt14Source(_IwsltSource):
    """Reproduces fairseq's `examples/translation/prepare-iwslt14.sh`."""

    setup = "iwslt14"

    def read_corpora(self, config: PrepareConfig) -> Corpora:
        release = IwsltRelease(self._path or download_iwslt14(config.languages), config.languages)
        if release.year != 2014:
            raise ConfigurationError(
                f"--setup iwslt14 needs the 2014 release, not the {release.year} release"
            )
        return {"train": release.read_training_set(included_tags=("title", "description"))} | {
            name: release.read_held_out_set(name) for name in _IWSLT14_TEST_SETS
        }

    def make_splits(self, corpora: Corpora, config: PrepareConfig) -> SplitResult:
        drop_counts: Counter[str] = Counter()
        pairs = store_pairs(self._tokenize_corpus(corpora["train"], config, apostrophe="’"))
        pairs = filters.drop_empty_pairs(pairs, drop_counts)
        pairs = filters.drop_long_pairs(pairs, config.max_length, drop_counts)
        pairs = filters.drop_unbalanced_pairs(pairs, _IWSLT14_MAX_LENGTH_RATIO, drop_counts)
        train = pairs.select(index for index in range(len(pairs)) if (index + 1) % _IWSLT14_VALID_STRIDE)
        test_sets = (
            self._tokenize_corpus(corpora[name], config, apostrophe="'") for name in _IWSLT14_TEST_SETS
        )
        splits = {
            "train": filters.sample_pairs(train, self._train_size, drop_counts),
            "valid": pairs[_IWSLT14_VALID_STRIDE - 1 :: _IWSLT14_VALID_STRIDE],
            "test": store_pairs(chain.from_iterable(test_sets)),
        }
        return SplitResult(splits, {"train": drop_counts})

    def get_manifest_fields(self, corpora: Corpora, config: PrepareConfig) -> dict[str, Any]:
        sets = {
            "valid": f"every {_IWSLT14_VALID_STRIDE}rd training pair",
            "test": " + ".join(_IWSLT14_TEST_SETS),
        }
        return {"release": 2014, "sets": sets}

    @staticmethod
    def _tokenize_corpus(corpus: Corpus, config: PrepareConfig, apostrophe: str) -> Iterator[Pair]:
        """Tokenize as the script does: entities are not decoded, and ’ is replaced by `apostrophe`.

        `Sentence.raw` has the decoded entities and the original apostrophes.
        """
        script_inputs = (
            (source.replace("’", apostrophe), target.replace("’", apostrophe))
            for source, target in corpus.pairs
        )
        for (source, target), raw_pair in zip(
            tokenize_pairs(script_inputs, config), corpus.pairs, strict=True
        ):
            raw_source, raw_target = map(decode_entities, raw_pair)
            yield source._replace(raw=raw_source), target._replace(raw=raw_target)


IWSLT_SOURCE_BY_SETUP: dict[str, type[SatoIwsltSource | Iwslt14Source]] = {
    SatoIwsltSource.setup: SatoIwsltSource,
    Iwslt14Source.setup: Iwslt14Source,
}

"""From the input of `train` to a prepared dataset."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_advreg_tools.dataset import PreparedDataset, find_prepared_directory
from fairseq_advreg_tools.errors import ConfigurationError
from fairseq_advreg_tools.preparation.builder import build_dataset
from fairseq_advreg_tools.preparation.defaults import TEXT_DEFAULTS
from fairseq_advreg_tools.preparation.sources.base import CorpusSource
from fairseq_advreg_tools.preparation.sources.iwslt import SatoIwsltSource
from fairseq_advreg_tools.preparation.sources.text import TextSource
from fairseq_advreg_tools.preparation.summary import format_summary
from fairseq_advreg_tools.readers.archive import find_files, is_archive
from fairseq_advreg_tools.readers.corpus import ReadOptions

logger = logging.getLogger(__name__)

# On a few thousand pairs, this scores higher than the smaller default of `prepare`.
_MERGE_COUNT = 3000


@dataclass(frozen=True, kw_only=True)
class InputConfig:
    """The flags of `train` that describe its sentence pairs."""

    paths: Sequence[Path]
    valid_path: Path | None
    test_paths: Sequence[Path]
    read_options: ReadOptions
    tokenizer: str | None
    pretrained_encoder: str | None
    skip_input_checks: bool


def prepare_input(config: InputConfig, output_directory: Path) -> PreparedDataset:
    """Return the input if it is a prepared dataset. Otherwise prepare it in `output_directory`."""
    if directory := find_prepared_directory(config.paths[0]):
        return _check_prepared_input(PreparedDataset(directory), config)
    source = _make_source(config)
    source_lang, target_lang = config.read_options.language_codes
    overrides = {
        "tokenizer": config.tokenizer or TEXT_DEFAULTS["tokenizer"],
        "source_tokenizer": config.pretrained_encoder,
        "bpe_merges": None if config.pretrained_encoder else _MERGE_COUNT,
    }
    prepare_config = source.make_config(overrides | {"source_lang": source_lang, "target_lang": target_lang})
    manifest = build_dataset(
        source, prepare_config, output_directory, skip_input_checks=config.skip_input_checks
    )
    for line in format_summary(manifest) if manifest else ():
        logger.info("%s", line)
    return PreparedDataset(output_directory)


def _make_source(config: InputConfig) -> CorpusSource:
    if _is_iwslt_release(config.paths[0]):
        _check_no_other_input(config, "an IWSLT release")
        return SatoIwsltSource(config.paths[0])
    options = config.read_options
    return TextSource(
        config.paths, config.valid_path, config.test_paths, encoding=options.encoding, columns=options.columns
    )


def _is_iwslt_release(path: Path) -> bool:
    if path.is_dir():
        return any(path.glob("train.tags.*")) or any(path.glob("*/train.tags.*"))
    if not (path.is_file() and is_archive(path.name)):
        return False
    return bool(find_files(path, lambda name: name.startswith("train.tags.") or is_archive(name)))


def _check_no_other_input(config: InputConfig, description: str) -> None:
    if len(config.paths) > 1 or config.valid_path or config.test_paths:
        raise ConfigurationError(
            f"{config.paths[0]} is {description}, with all its splits: pass no other input"
        )


def _check_prepared_input(dataset: PreparedDataset, config: InputConfig) -> PreparedDataset:
    _check_no_other_input(config, "a prepared dataset")
    prepare_config = dataset.get_config_for_direction(*config.read_options.language_codes)
    for flag, value, stored_value in (
        ("--tokenizer", config.tokenizer, prepare_config.tokenizer),
        ("--pretrained-encoder", config.pretrained_encoder, prepare_config.source_tokenizer),
    ):
        if value not in (None, stored_value):
            raise ConfigurationError(
                f"{dataset.directory} was not prepared for {flag} {value}: omit that flag"
            )
    return dataset

"""Builds a prepared dataset from a corpus source, atomically and without overwriting anything."""

import hashlib
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fairseq_advreg_tools.dataset import InputSummary, Manifest, PrepareConfig, PreparedDataset
from fairseq_advreg_tools.errors import ConfigurationError, DataError, format_setting_change
from fairseq_advreg_tools.fileio import commit_staged_path, get_staging_directory, stage_path
from fairseq_advreg_tools.pipeline import LanguageProcessor
from fairseq_advreg_tools.preparation.filters import drop_pairs_beyond_positions, format_drop_counts
from fairseq_advreg_tools.preparation.input_checks import check_corpora
from fairseq_advreg_tools.preparation.pairs import Splits
from fairseq_advreg_tools.preparation.sources.base import Corpora, CorpusSource
from fairseq_advreg_tools.text.pretrained_tokenizer import SourceTokenizer


@dataclass(frozen=True)
class _DatasetIdentity:
    """The `Manifest` fields that must be equal for an existing dataset to be up to date."""

    corpus: str
    settings: dict[str, Any]
    sentences_sha256: str


def build_dataset(
    source: CorpusSource, config: PrepareConfig, output_directory: Path, *, skip_input_checks: bool = False
) -> Manifest | None:
    """Write a prepared dataset and return its manifest, or return None if it is already up to date.

    Raises:
        ConfigurationError: `output_directory` is neither absent, empty nor the same dataset.
        DataError: The input is invalid, or `output_directory` cannot be written.
    """
    corpora = source.read_corpora(config)
    identity = _DatasetIdentity(source.name, source.get_settings() | asdict(config), _hash_sentences(corpora))
    # Staging needs write access to the parent directory, so skip it unless there are stale files to remove.
    if _is_up_to_date(output_directory, identity) and not get_staging_directory(output_directory).exists():
        return None
    try:
        with stage_path(output_directory) as temporary_directory:
            # Another process may have built the dataset while this one waited for the lock.
            if _is_up_to_date(output_directory, identity):
                return None
            if source.has_user_input and not skip_input_checks:
                check_corpora(corpora, config)
            manifest = _write_dataset(PreparedDataset(temporary_directory), source, config, corpora, identity)
            commit_staged_path(temporary_directory, output_directory)
    except OSError as error:
        raise DataError(f"cannot write {output_directory}: {error}") from error
    return manifest


def _write_dataset(
    dataset: PreparedDataset,
    source: CorpusSource,
    config: PrepareConfig,
    corpora: Corpora,
    identity: _DatasetIdentity,
) -> Manifest:
    source_tokenizer = None
    if config.source_tokenizer and not source.reference_dataset:
        source_tokenizer = SourceTokenizer(config.source_tokenizer)
    result = source.make_splits(corpora, config)
    drop_counts = {
        name: corpus.drop_counts + result.drop_counts.get(name, Counter()) for name, corpus in corpora.items()
    }
    _check_nonempty_splits(result.splits, corpora, drop_counts)
    # The writer imports fairseq, which takes seconds, so the input is validated first.
    from fairseq_advreg_tools.preparation.writer import learn_models, write_splits

    dataset.binary_directory.mkdir(parents=True)
    if source.reference_dataset:
        source.reference_dataset.copy_model_files(dataset)
    else:
        learn_models(dataset, result.splits["train"], config, source_tokenizer)
    # The subword count, which the model limits, is known only once the models exist.
    processors = [LanguageProcessor(dataset, config, code) for code in config.language_codes]
    result.splits["valid"] = drop_pairs_beyond_positions(
        result.splits["valid"], processors, config, drop_counts[_get_corpus_name("valid", corpora)]
    )
    _check_nonempty_splits(result.splits, corpora, drop_counts)
    inputs = {
        name: InputSummary(
            sha256=corpus.checksums,
            layout=corpus.layout,
            pairs=len(corpus.pairs) + corpus.drop_counts.total(),
        )
        for name, corpus in corpora.items()
    }
    return dataset.write_manifest(
        **asdict(identity),
        **source.get_manifest_fields(corpora, config),
        inputs=inputs,
        dropped={name: dict(+counts) for name, counts in drop_counts.items()},
        kept={name: len(pairs) for name, pairs in result.splits.items()},
        **write_splits(dataset, result.splits, config),
    )


def _get_corpus_name(split: str, corpora: Corpora) -> str:
    return split if split in corpora else next(iter(corpora))


def _check_nonempty_splits(splits: Splits, corpora: Corpora, drop_counts: dict[str, Counter[str]]) -> None:
    for split, pairs in splits.items():
        if not pairs:
            name = _get_corpus_name(split, corpora)
            reasons = format_drop_counts(drop_counts[name])
            raise DataError(f"none of {len(corpora[name].pairs)} pairs is left for {split} ({reasons})")


def _hash_sentences(corpora: Corpora) -> str:
    """Hash the parsed pairs, not the files, so a moved, compressed or re-saved file is the same input."""
    digest = hashlib.sha256()
    for name, corpus in corpora.items():
        digest.update(f"{name}\n".encode())
        for source, target in corpus.pairs:
            digest.update(f"{source}\t{target}\n".encode())
    return digest.hexdigest()


def _is_up_to_date(directory: Path, identity: _DatasetIdentity) -> bool:
    """Return True if `directory` is this dataset and False if it is absent or empty. Otherwise raise."""
    if not directory.exists():
        return False
    if directory.is_dir() and not any(directory.iterdir()):
        if directory.samefile(".") or directory.resolve().is_mount():
            raise ConfigurationError(
                "--out is the current directory or a mount point, which cannot be replaced: "
                "pass a subdirectory of it"
            )
        return False
    try:
        _check_identity(PreparedDataset(directory), identity)
    except DataError as error:
        raise ConfigurationError(f"{error}: choose another --out, or remove it") from error
    return True


def _check_identity(dataset: PreparedDataset, identity: _DatasetIdentity) -> None:
    manifest, directory = dataset.manifest, dataset.directory
    if manifest.corpus != identity.corpus:
        raise DataError(f"{directory} was written by `prepare {manifest.corpus}`")
    changes = [
        format_setting_change(name, manifest.settings.get(name), value)
        for name, value in (dict.fromkeys(manifest.settings) | identity.settings).items()
        if manifest.settings.get(name) != value
    ]
    if changes:
        raise DataError(f"{directory} was prepared with {', '.join(changes)}")
    if manifest.sentences_sha256 != identity.sentences_sha256:
        raise DataError(f"{directory} was prepared from other sentences")
    for name in manifest.outputs:
        if not dataset.is_unmodified(name):
            raise DataError(f"{directory} has changed since it was prepared ({name} is missing or modified)")

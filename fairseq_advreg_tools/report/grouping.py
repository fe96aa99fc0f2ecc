"""Reads the hypotheses of runs, and groups them by test set and by system."""

import argparse
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from string import digits

from fairseq_advreg_tools.errors import ConfigurationError, DataError
from fairseq_advreg_tools.evaluation.generate_output import (
    UNKNOWN_TOKEN,
    GeneratedSentence,
    read_generate_output,
)
from fairseq_advreg_tools.pipeline import Pipeline
from fairseq_advreg_tools.readers.text_file import read_normalized_lines
from fairseq_advreg_tools.report.hypotheses import check_hypotheses, convert_hypotheses, extract_alphanumerics
from fairseq_advreg_tools.report.runs import Run, find_hypothesis_files, read_hypothesis_file
from fairseq_advreg_tools.text.bpe import join_subwords

logger = logging.getLogger(__name__)


class EvaluationSplit:
    """The sources and references of the split `name`, in the direction of `pipeline`."""

    def __init__(self, pipeline: Pipeline, name: str) -> None:
        self.pipeline, self.dataset, self.name = pipeline, pipeline.dataset, name
        if name not in self.dataset.manifest.kept:
            raise DataError(f"{self.dataset.directory} has no {name} split to score against")
        source_lang, target_lang = pipeline.config.language_codes
        self.sources = self._read_sentences(self.dataset.get_raw_path(name, source_lang))
        self.references = self._read_sentences(self.dataset.get_raw_path(name, target_lang))
        self.tokenized_references = self._read_sentences(self.dataset.get_text_path(name, target_lang))

    def _read_sentences(self, path: Path) -> list[str]:
        lines, expected_count = read_normalized_lines(path), self.dataset.manifest.kept[self.name]
        if len(lines) != expected_count:
            raise DataError(f"{path} has {len(lines)} lines, but was prepared with {expected_count}")
        return lines


@dataclass
class Translation:
    """One run's hypotheses for one split. `tokenized` is in the form of `text/`, without subwords."""

    run: Run
    split: EvaluationSplit
    tokenized: list[str]
    detokenized: list[str]


@dataclass
class TestSetGroup:
    """The systems that translated the same sentences, possibly from different prepared datasets.

    Attributes:
        split: The split of the first translation.
        corpus: The language pair, followed by the dataset's directory name if that is needed to identify it.
        systems: One translation per seed, by system name. The baseline is first.
    """

    split: EvaluationSplit
    corpus: str
    systems: dict[str, list[Translation]]

    @property
    def name(self) -> str:
        """The test set's original name, such as tst2013, or else the split name."""
        return self.split.dataset.get_original_split_name(self.split.name)

    @property
    def translations(self) -> list[Translation]:
        return [translation for translations in self.systems.values() for translation in translations]


def group_runs(
    runs: Sequence[Run], split_names: Sequence[str], baselines: Sequence[str]
) -> list[TestSetGroup]:
    """Return one group for each distinct test set that `runs` translated.

    Args:
        runs: A run without hypotheses is skipped with a warning.
        split_names: The splits to read. If empty, every test split is read.
        baselines: System names. The first one that a group contains becomes its baseline.
    """
    translations_by_test_set: dict[tuple[str, ...], list[Translation]] = {}
    for translation in _read_translations(runs, split_names):
        split = translation.split
        # The digits are ignored because `prepare mix` renumbers the test splits.
        key = (split.name.rstrip(digits), *split.sources, *split.references)
        translations = translations_by_test_set.setdefault(key, [])
        if not any(other.run is translation.run for other in translations):
            translations.append(translation)
    groups = []
    for translations in translations_by_test_set.values():
        split = translations[0].split
        language_pair = "-".join(split.pipeline.config.language_codes)
        groups.append(TestSetGroup(split, language_pair, _group_by_system(translations, baselines)))

    system_names = dict.fromkeys(name for group in groups for name in group.systems)
    if unknown_names := [name for name in baselines if name not in system_names]:
        raise ConfigurationError(
            f"--baseline {unknown_names[0]} is not one of the systems: {', '.join(system_names)}"
        )
    _disambiguate_corpus_names(groups)
    return groups


def _disambiguate_corpus_names(groups: list[TestSetGroup]) -> None:
    name_counts = Counter((group.corpus, group.name) for group in groups)
    suffixes = find_unique_suffixes(
        [group.split.dataset.directory for group in groups if name_counts[group.corpus, group.name] > 1]
    )
    for group in groups:
        if group.split.dataset.directory in suffixes:
            group.corpus += f" ({suffixes[group.split.dataset.directory]})"


def _read_translations(runs: Sequence[Run], split_names: Sequence[str]) -> list[Translation]:
    load_pipeline = cache(Pipeline)

    @cache
    def load_split(data_directory: Path, name: str, *language_codes: str | None) -> EvaluationSplit:
        return EvaluationSplit(load_pipeline(data_directory, *language_codes), name)

    translations, skipped_directories = [], []
    for run in runs:
        paths = find_hypothesis_files(run.directory)
        names = [name for name in paths if (name in split_names if split_names else name.startswith("test"))]
        if not names:
            skipped_directories.append(run.directory)
        for name in names:
            translations.append(_read_translation(run, name, paths[name], load_split))

    decoded_names = {translation.split.name for translation in translations}
    for name in split_names or decoded_names or ["test"]:
        if name not in decoded_names:
            raise DataError(f"no run has a {name}.hyp: decode that split, or choose another with --split")
    for directory in skipped_directories:
        logger.warning(
            "Skipped %s, which has no hypotheses for %s", directory, " or ".join(sorted(decoded_names))
        )
    return translations


def _read_translation(
    run: Run, name: str, path: Path, load_split: Callable[..., EvaluationSplit]
) -> Translation:
    """Read the hypotheses in `path`, and verify them and the split against `generate-SPLIT.txt` if it exists.

    An equal line count alone establishes neither the dataset nor the direction.
    """
    split = load_split(run.data_directory, name, *_parse_language_flags(run.generate_flags))
    output_path = run.directory / f"generate-{name}.txt"
    try:
        generated = read_generate_output(output_path)
    except (DataError, FileNotFoundError):
        generated = {}
    logged_references = _get_logged_references(generated)
    if not _matches_references(logged_references, split.tokenized_references):
        if not _matches_references(logged_references, split.sources):
            raise DataError(
                f"the references in {output_path} are not those of {run.data_directory}, or not in the same "
                "order: specify the dataset that was decoded, or decode this dataset"
            )
        split = load_split(run.data_directory, name, *reversed(split.pipeline.config.language_codes))
    hypotheses = list(map(join_subwords, read_hypothesis_file(path, len(split.references))))
    if path != output_path:
        check_hypotheses(hypotheses, path, generated, output_path)
    forms = convert_hypotheses(hypotheses, split.pipeline, split.references, split.tokenized_references)
    return Translation(run, split, *forms)


def _parse_language_flags(generate_flags: Sequence[str]) -> tuple[str | None, str | None]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-s", "--source-lang", nargs="?")
    parser.add_argument("-t", "--target-lang", nargs="?")
    args, _ = parser.parse_known_args(generate_flags)
    return args.source_lang, args.target_lang


def _get_logged_references(sentences: dict[int, GeneratedSentence]) -> dict[int, str]:
    """Return the T- lines without `<unk>` by sentence index."""
    references = {
        index: " ".join(sentence.reference)
        for index, sentence in sentences.items()
        if sentence.reference is not None
    }
    return {index: reference for index, reference in references.items() if UNKNOWN_TOKEN not in reference}


def _matches_references(logged_references: dict[int, str], references: Sequence[str]) -> bool:
    """Return whether at least half are equal, ignoring case, escaping and non-alphanumeric characters."""
    matches = [
        extract_alphanumerics(line) == extract_alphanumerics(references[index])
        for index, line in logged_references.items()
        if index < len(references)
    ]
    return 2 * sum(matches) >= len(matches)


def _group_by_system(
    translations: list[Translation], baselines: Sequence[str]
) -> dict[str, list[Translation]]:
    # A dataset is identified by its checksums, so runs on a copy of it are seeds of the same system.
    seeds_by_system: dict[tuple[str, str], list[Translation]] = {}
    for translation in translations:
        run = translation.run
        seeds = seeds_by_system.setdefault(
            (run.system_name, str(translation.split.dataset.manifest.outputs)), []
        )
        if duplicate_runs := [other.run for other in seeds if other.run.seed == run.seed]:
            raise DataError(
                f"{duplicate_runs[0].directory} and {run.directory} have the same system name, seed and "
                'dataset: report them separately, or change "row" in one run.json'
            )
        seeds.append(translation)

    systems = {}
    for (name, _), seeds in seeds_by_system.items():
        data_directories = [
            other_seeds[0].run.data_directory
            for (other_name, _), other_seeds in seeds_by_system.items()
            if other_name == name
        ]
        suffix = find_unique_suffixes(data_directories)[seeds[0].run.data_directory]
        label = name if len(data_directories) == 1 else f"{name} ({suffix})"
        systems[label] = sorted(seeds, key=lambda translation: translation.run.seed or 0)
        _warn_about_different_flags(systems[label])
    baseline = next((name for name in baselines if name in systems), next(iter(systems)))
    return {baseline: systems[baseline]} | systems


def _warn_about_different_flags(seeds: list[Translation]) -> None:
    # Not an error, because some flags, such as the batch size, do not affect the hypotheses.
    first_run, *other_runs = (translation.run for translation in seeds)
    for run in other_runs:
        if (run.generate_flags, run.replace_unk) != (first_run.generate_flags, first_run.replace_unk):
            logger.warning(
                "Warning: %s and %s are averaged on %s, but were decoded with different flags",
                first_run.directory,
                run.directory,
                seeds[0].split.name,
            )


def find_unique_suffixes(directories: list[Path]) -> dict[Path, str]:
    """Map each directory to its last N components, with the smallest N that distinguishes them all."""
    length = 1
    while len({directory.parts[-length:] for directory in directories}) < len(set(directories)):
        length += 1
    return {directory: "/".join(directory.parts[-length:]) for directory in directories}

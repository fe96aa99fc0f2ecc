"""The types in which recipes/experiments/ describes datasets, experiments and tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

DEFAULT_SPLITS = ("valid", "test")


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """A call of `fairseq-advreg prepare` that writes OUT/data/`name`.

    Attributes:
        arguments: The arguments of `prepare`. A Dataset among them is prepared first, and is replaced by its
            directory.
        fallback_arguments: Used instead of `arguments` if `prepare` finds too few pairs.
        fallback_message: Printed when `fallback_arguments` are used.
        takes_prepare_flags: Whether the user's --prepare-flags apply. False if the inputs are other datasets.
        is_prepared_first: Whether to prepare it before any training, so that a failure is reported early.
        input_error: Why the user's corpus cannot provide it. Raised only if a selected experiment needs it.
    """

    name: str
    arguments: Sequence["str | Dataset"]
    fallback_arguments: Sequence["str | Dataset"] = ()
    fallback_message: str = ""
    takes_prepare_flags: bool = True
    is_prepared_first: bool = False
    input_error: str = ""


@dataclass(frozen=True, kw_only=True)
class BackTranslatedDataset:
    """The pairs of `parallel_dataset`, and `monolingual_path` translated by `reverse_experiment`."""

    name: str
    parallel_dataset: Dataset
    reverse_experiment: "Experiment"
    monolingual_path: Path
    source_lang: str
    target_lang: str
    input_error: str = ""


@dataclass(frozen=True)
class BestCheckpoint:
    """A flag value: checkpoint_best.pt of `experiment` with the same seed, which is trained first."""

    experiment: "Experiment"


@dataclass(frozen=True)
class Experiment:
    """A row of a table, which is run once for each seed.

    Attributes:
        name: SET/ROW, the parent of the run directories under OUT.
        script: A model script, relative to recipes/.
        train_flags: Appended to the script's fairseq-train command.
        splits: The splits to decode and score.
        replace_unk_lang: The source language, if unknown words are replaced after decoding.
        report_group: Consecutive experiments of one group share a report, whose first row is the baseline.
    """

    name: str
    dataset: Dataset | BackTranslatedDataset
    script: str
    train_flags: Sequence[str | BestCheckpoint] = ()
    splits: Sequence[str] = DEFAULT_SPLITS
    replace_unk_lang: str = ""
    report_group: str = ""


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The command line of a table script. `extra_options` has the values of `Table.extra_options` by flag."""

    size: str
    output_directory: Path
    corpus: Path | None
    seeds: Sequence[int]
    row_patterns: Sequence[str]
    uses_paper_settings: bool
    prepare_flags: Sequence[str]
    train_flags: Sequence[str]
    generate_flags: Sequence[str]
    extra_options: Mapping[str, str]


@dataclass(frozen=True)
class Table:
    """A set of experiments that one script runs and reports.

    Attributes:
        name: FAMILY/NAME, the script's path under recipes/ without `.sh`.
        list_experiments: Returns the experiments in the order of training and of the report.
        extra_options: The help text of each option that only this table has, by flag.
        has_paper_settings: Whether --paper is accepted.
    """

    name: str
    list_experiments: Callable[[TableOptions], list[Experiment]]
    extra_options: Mapping[str, str] = field(default_factory=dict)
    has_paper_settings: bool = True

"""Turn a table and its options into an ordered list of steps. Planning has no side effects."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import Path
from typing import Protocol

from fairseq_advreg_tools.processes import get_flag_value
from recipes.runner.back_translation import BackTranslation
from recipes.runner.criterion_flags import UNPERTURBED, is_unperturbed, select_user_flags
from recipes.runner.errors import RecipeError
from recipes.runner.model_run import ModelRun
from recipes.runner.preparation import Preparation
from recipes.runner.processes import CommandStep
from recipes.runner.schema import (
    BackTranslatedDataset,
    BestCheckpoint,
    Dataset,
    Experiment,
    Table,
    TableOptions,
)
from recipes.runner.scripts import RECIPES_DIRECTORY

BEST_CHECKPOINT_NAME = "checkpoint_best.pt"


class Step(Protocol):
    """A unit of a recipe's work."""

    def validate(self) -> None:
        """Raise RecipeError for any problem that can be detected before earlier steps have run."""

    def format_commands(self) -> list[str]:
        """Return the lines that --dry-run prints."""

    def execute(self) -> None:
        """Do whatever part of the work is not finished yet."""


def select_row_names(experiments: Sequence[Experiment], patterns: Sequence[str]) -> list[str]:
    """Return the names that match each of the glob `patterns` in turn, or all names if there are none."""
    names = []
    for pattern in patterns or ["*"]:
        matches = [experiment.name for experiment in experiments if fnmatchcase(experiment.name, pattern)]
        if not matches:
            raise RecipeError(f"no row matches {pattern}; --list prints their names")
        names += matches
    return names


def plan_table(table: Table, options: TableOptions) -> list[Step]:
    """Return the steps of the selected rows. Each dataset and run appears once, after its dependencies."""
    experiments = table.list_experiments(options)
    selected_names = set(select_row_names(experiments, options.row_patterns))
    selected = [experiment for experiment in experiments if experiment.name in selected_names]
    planner = _Planner(options, selected_names)
    for experiment in selected:
        if isinstance(experiment.dataset, Dataset) and experiment.dataset.is_prepared_first:
            planner.add_dataset(experiment.dataset)
    for group_name, group in groupby(selected, lambda experiment: experiment.report_group):
        run_directories = [
            planner.add_run(experiment, seed) for experiment in group for seed in options.seeds
        ]
        command = ["fairseq-advreg", "report", *map(str, run_directories)]
        # The report files describe the whole table, so a selection of rows must not overwrite them.
        if not options.row_patterns:
            name_parts = Path(table.name).name, group_name, "paper" if options.uses_paper_settings else ""
            command += [
                "--out",
                str(options.output_directory / "reports" / "-".join(filter(None, name_parts))),
            ]
        planner.steps.append(CommandStep(command))
    return planner.steps


class _Planner:
    """Appends steps in depth-first dependency order. Each `add_*` method returns the step's directory."""

    def __init__(self, options: TableOptions, selected_names: set[str]) -> None:
        self.steps: list[Step] = []
        self._options, self._selected_names = options, selected_names
        self._planned_directories: set[Path] = set()

    def add_dataset(self, dataset: Dataset | BackTranslatedDataset) -> Path:
        directory = self._options.output_directory / "data" / dataset.name
        if directory in self._planned_directories:
            return directory
        self._planned_directories.add(directory)
        if isinstance(dataset, BackTranslatedDataset):
            dataset = self._add_back_translation(dataset)
        user_flags = list(self._options.prepare_flags) if dataset.takes_prepare_flags else []

        def resolve_arguments(arguments: Sequence[str | Dataset]) -> list[str]:
            words = [item if isinstance(item, str) else str(self.add_dataset(item)) for item in arguments]
            return words + user_flags if words else []

        step = Preparation(
            output_directory=directory,
            arguments=resolve_arguments(dataset.arguments),
            fallback_arguments=resolve_arguments(dataset.fallback_arguments),
            fallback_message=dataset.fallback_message,
            input_error=dataset.input_error,
        )
        self.steps.append(step)
        return directory

    def add_run(self, experiment: Experiment, seed: int) -> Path:
        options = self._options
        row_flags = [
            item if isinstance(item, str) else self._add_checkpoint(item, seed)
            for item in experiment.train_flags
        ]
        data_directory = self.add_dataset(experiment.dataset)
        # A baseline trains in the precision of the other rows, which the stock criterion does not support.
        is_bf16 = get_flag_value(options.train_flags, "--adv-precision") == "bf16"
        if is_bf16 and not get_flag_value([*row_flags, *options.train_flags], "--criterion"):
            row_flags = UNPERTURBED + row_flags
        # --paper changes no baseline, so tables with and without it share their baselines' directories.
        is_baseline = not get_flag_value(row_flags, "--criterion") or is_unperturbed(row_flags)
        suffix = "-paper" if options.uses_paper_settings and not is_baseline else ""
        directory = options.output_directory / f"{experiment.name}{suffix}" / f"seed{seed}"
        if directory not in self._planned_directories:
            self._planned_directories.add(directory)
            step = ModelRun(
                script=RECIPES_DIRECTORY / experiment.script,
                size=options.size,
                data_directory=data_directory,
                run_directory=directory,
                train_flags=[
                    "--seed",
                    str(seed),
                    *row_flags,
                    *select_user_flags(row_flags, options.train_flags),
                ],
                generate_flags=options.generate_flags,
                splits=experiment.splits if experiment.name in self._selected_names else (),
                replace_unk_lang=experiment.replace_unk_lang,
                title=f"{experiment.name}, seed {seed}",
            )
            self.steps.append(step)
        return directory

    def _add_checkpoint(self, checkpoint: BestCheckpoint, seed: int) -> str:
        return str(self.add_run(checkpoint.experiment, seed) / BEST_CHECKPOINT_NAME)

    def _add_back_translation(self, dataset: BackTranslatedDataset) -> Dataset:
        """Add the steps that write the merged training text, and return the Dataset that prepares it."""
        if dataset.input_error:
            raise RecipeError(dataset.input_error)
        source, target = dataset.source_lang, dataset.target_lang
        work_directory = self._options.output_directory / "back-translation" / f"{source}-{target}"
        raw_directory = self.add_dataset(dataset.parallel_dataset) / "raw"
        # All seeds share one reverse model, so that they train on the same data.
        reverse_run_directory = self.add_run(dataset.reverse_experiment, seed=1)
        step = BackTranslation(
            script=RECIPES_DIRECTORY / "iwslt/synthetic_pairs.sh",
            size=self._options.size,
            data_directory=self.add_dataset(dataset.reverse_experiment.dataset),
            checkpoint_path=reverse_run_directory / BEST_CHECKPOINT_NAME,
            text_path=dataset.monolingual_path,
            output_directory=work_directory,
            source_lang=target,
            target_lang=source,
        )
        self.steps.append(step)
        for lang in (source, target):
            command = ["cat", str(raw_directory / f"train.{lang}"), str(work_directory / f"synthetic.{lang}")]
            self.steps.append(CommandStep(command, work_directory / f"merged.{lang}"))
        arguments: list[str | Dataset] = [
            *("text", "--train", str(work_directory / "merged"), "--valid", str(raw_directory / "valid")),
            *("--test", str(raw_directory / "test"), str(raw_directory / "test1")),
            *("--source-lang", source, "--target-lang", target),
            *("--like", dataset.parallel_dataset, "--keep-overlap"),
        ]
        return Dataset(name=dataset.name, arguments=arguments, takes_prepare_flags=False)

"""The steps of `train`. Each is skipped if its output exists, so a rerun continues."""

import logging
import shlex
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fairseq_advreg_tools.dataset import PreparedDataset
from fairseq_advreg_tools.errors import ConfigurationError, DataError, format_setting_change
from fairseq_advreg_tools.fileio import acquire_lock, write_json
from fairseq_advreg_tools.pipeline import Pipeline
from fairseq_advreg_tools.plugin_path import find_plugin_directory
from fairseq_advreg_tools.processes import get_flag_value
from fairseq_advreg_tools.report.runs import write_run_config
from fairseq_advreg_tools.training import evaluation, process
from fairseq_advreg_tools.training.data import InputConfig, prepare_input
from fairseq_advreg_tools.training.plan import Plan, choose_plan
from fairseq_advreg_tools.validation import read_json_object, validate_json

logger = logging.getLogger(__name__)

# Of --max-minutes, these are kept for export, testing and the report.
_FINAL_SECONDS, _FINAL_TIME_FRACTION = 15, 0.05
_MIN_UPDATE_COUNT = 20
_MIN_USEFUL_UPDATE_COUNT, _MIN_USEFUL_EPOCH_COUNT = 2000, 5
_PATH_FLAGS = ("--save-dir", "--user-dir", "--no-save")


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The flags of `train`. `fairseq_flags` override the plan's."""

    input: InputConfig
    output_directory: Path
    max_minutes: float | None
    unlabeled_path: Path | None
    fairseq_flags: list[str]


class SavedCommand(BaseModel):
    """The contents of `run/command.json`: the flags of fairseq-train, and the options that led to them."""

    format_version: int = 1
    options: dict[str, Any]
    flags: list[str]


class Workflow:
    """Creates `data`, `run`, `model` and `report` in the output directory."""

    def __init__(self, config: TrainConfig) -> None:
        self._config, self._start_time = config, time.monotonic()
        self._data_directory, self._run_directory, self.model_directory, self.report_directory = (
            config.output_directory / name for name in ("data", "run", "model", "report")
        )
        self._command_path = self._run_directory / "command.json"
        self._completion_path = self._run_directory / "train.done"
        self._validate()

    def print_command(self) -> None:
        """Print the fairseq-train command, and write nothing in the output directory."""
        with tempfile.TemporaryDirectory() as directory:
            is_prepared = PreparedDataset(self._data_directory).manifest_path.exists()
            temporary_directory = Path(directory, "data")
            dataset = prepare_input(
                self._config.input, self._data_directory if is_prepared else temporary_directory
            )
            flags = self._get_saved_command(dataset).flags
        if dataset.directory == temporary_directory:
            dataset = PreparedDataset(self._data_directory)
            logger.info("A dry run does not write %s, which this command reads", self._data_directory)
        print(shlex.join(self._build_command(dataset, flags)))

    def run(self) -> None:
        """Prepare, train, export and evaluate."""
        dataset = prepare_input(self._config.input, self._data_directory)
        with acquire_lock(self._run_directory / ".lock", self._config.output_directory):
            saved_command = self._get_saved_command(dataset)
            if not self._completion_path.exists():
                write_json(self._command_path, saved_command.model_dump(), indent=1)
                command = self._build_command(dataset, saved_command.flags)
                print(shlex.join(command), flush=True)
                process.run_training(command, self._run_directory / "train.log")
                self._completion_path.touch()
            self._export_and_evaluate(dataset, saved_command.flags)

    def _validate(self) -> None:
        config = self._config
        if ":" in str(config.output_directory):
            raise ConfigurationError("fairseq reads a colon as a path separator: choose an --out without one")
        if config.output_directory.is_file():
            raise ConfigurationError(f"--out {config.output_directory} is a file: pass a directory")
        for flag in config.fairseq_flags:
            if flag.partition("=")[0] in _PATH_FLAGS:
                raise ConfigurationError(
                    f"`train` manages {flag}; to change it, run `prepare` and fairseq-train"
                )
        update_count = get_flag_value(config.fairseq_flags, "--max-update")
        if update_count and not (update_count.isdecimal() and int(update_count)):
            raise ConfigurationError(f"--max-update must be an integer of at least 1, not {update_count}")
        if update_count and config.max_minutes:
            raise ConfigurationError("--max-minutes chooses --max-update: pass only one of them")
        if config.unlabeled_path and not config.unlabeled_path.is_file():
            raise DataError(f"--unlabeled {config.unlabeled_path}: no such file")
        for directory, marker in (
            (self.model_directory, self._completion_path),
            (self._run_directory, self._command_path),
        ):
            if any(directory.glob("[!.]*")) and not marker.exists():
                raise ConfigurationError(
                    f"{directory} is not from this run: choose another --out, or remove it"
                )

    def _get_saved_command(self, dataset: PreparedDataset) -> SavedCommand:
        """Return the command of the run that has started, or else plan one."""
        config = self._config
        options = {
            "input": dataset.manifest.sentences_sha256[:12],
            "source_lang": config.input.read_options.language_codes[0],
            "max_minutes": config.max_minutes,
            "unlabeled": config.unlabeled_path and config.unlabeled_path.name,
        }
        # An empty name gives `--`, which precedes these flags on the command line.
        options[""] = shlex.join(config.fairseq_flags) or None
        if not (self._completion_path.exists() or any(self._run_directory.glob("checkpoint*.pt"))):
            return SavedCommand(options=options, flags=self._plan_flags(dataset))
        saved = validate_json(SavedCommand, read_json_object(self._command_path), self._command_path)
        for name, value in options.items():
            if saved.options.get(name) != value:
                raise ConfigurationError(
                    f"{self._run_directory} was started with "
                    f"{format_setting_change(name, saved.options.get(name), value)}: choose another --out"
                )
        return saved

    def _plan_flags(self, dataset: PreparedDataset) -> list[str]:
        config, plan, limit_flags = self._config, self._choose_plan(dataset), []
        if update_count := get_flag_value(config.fairseq_flags, "--max-update"):
            plan = replace(plan, update_count=int(update_count))
        if config.max_minutes:
            plan, seconds = self._fit_plan(plan, dataset, 60 * config.max_minutes)
            # This limit only takes effect if the machine becomes slower.
            limit_flags = ["--stop-time-hours", f"{seconds / 3600:.4f}"]
        logger.info(
            "Model: %s; method: %s; %s updates, about %.1f epochs",
            *(plan.preset_name, plan.method.name.lower(), f"{plan.update_count:,}", plan.epoch_count),
        )
        return plan.format_flags([*limit_flags, *config.fairseq_flags])

    def _choose_plan(self, dataset: PreparedDataset) -> Plan:
        import torch

        manifest, codes = dataset.manifest, dataset.config.language_codes
        train_count, valid_count = (
            max(manifest.binarized[f"{split}.{code}"]["tokens"] for code in codes) + manifest.kept[split]
            for split in ("train", "valid")
        )
        return choose_plan(
            train_token_count=train_count,
            valid_token_count=valid_count,
            has_joint_dictionary=not (dataset.config.words or dataset.config.source_tokenizer),
            has_gpu="--cpu" not in self._config.fairseq_flags and torch.cuda.is_available(),
            pretrained_encoder=dataset.config.source_tokenizer,
            unlabeled_path=self._config.unlabeled_path and self._config.unlabeled_path.resolve(),
        )

    def _fit_plan(self, plan: Plan, dataset: PreparedDataset, total_seconds: float) -> tuple[Plan, float]:
        """Return the plan that ends within `total_seconds` of the command's start, and its time limit."""
        logger.info("Measuring the training speed")
        with tempfile.TemporaryDirectory() as directory:
            command = self._build_command(dataset, plan.format_flags(self._config.fairseq_flags))
            startup_seconds, update_seconds = process.measure_update_time(
                command, Path(directory, "train.log")
            )
        # The measurement ends before the first batch of unlabeled sentences, which doubles the work.
        update_seconds *= 2 if plan.unlabeled_path else 1
        used_seconds = time.monotonic() - self._start_time + startup_seconds + _FINAL_SECONDS
        available_seconds = total_seconds - used_seconds
        fitted_plan = plan.fit_to_time(
            available_seconds - _FINAL_TIME_FRACTION * total_seconds, update_seconds
        )
        if (
            plan.preset_name == "medium"
            and _MIN_UPDATE_COUNT <= fitted_plan.update_count < _MIN_USEFUL_UPDATE_COUNT
        ):
            return self._fit_plan(replace(plan, preset_name="small"), dataset, total_seconds)
        plan = fitted_plan
        if plan.update_count < _MIN_UPDATE_COUNT:
            raise ConfigurationError(
                f"--max-minutes {self._config.max_minutes:g} leaves no time for training: raise it"
            )
        if plan.epoch_count < _MIN_USEFUL_EPOCH_COUNT:
            logger.warning(
                "--max-minutes allows only %.1f epochs, so translations will be poor", plan.epoch_count
            )
        return plan, available_seconds

    def _build_command(self, dataset: PreparedDataset, flags: list[str]) -> list[str]:
        source_lang, target_lang = self._config.input.read_options.language_codes
        command = [
            process.PROGRAM,
            _format_path(dataset.binary_directory),
            "--user-dir",
            str(find_plugin_directory()),
        ]
        command += ["--save-dir", _format_path(self._run_directory)]
        return [*command, "--source-lang", source_lang, "--target-lang", target_lang, *flags]

    def _export_and_evaluate(self, dataset: PreparedDataset, flags: list[str]) -> None:
        codes = self._config.input.read_options.language_codes
        checkpoint_path = self._run_directory / "checkpoint_best.pt"
        if not checkpoint_path.exists():  # with --disable-validation
            checkpoint_path = self._run_directory / "checkpoint_last.pt"
        if not any(self.model_directory.glob("*")):
            from fairseq_advreg_tools.translation.export import export_model

            export_model([checkpoint_path], dataset.directory, self.model_directory)
        write_run_config(
            self._run_directory,
            seed=int(get_flag_value(flags, "--seed", "1")),
            data_directory=dataset.directory,
            checkpoint_name=checkpoint_path.name,
            generate_flags=[
                "--source-lang",
                codes[0],
                "--target-lang",
                codes[1],
                "--max-len-a",
                "2",
                "--max-len-b",
                "12",
            ],
            replace_unk=False,
            system_name=self._config.output_directory.resolve().name,
        )
        evaluation.translate_test_sets(
            self.model_directory, Pipeline(dataset.directory, *codes), self._run_directory
        )
        evaluation.report_results(self._run_directory, self.report_directory)


def _format_path(path: Path) -> str:
    """A relative path that starts with a hyphen would be read as a flag."""
    return f"./{path}" if str(path).startswith("-") else str(path)

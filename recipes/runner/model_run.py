"""One run of a model script: build its commands, check them against the run directory, train and decode."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_advreg_tools.dataset import PreparedDataset
from fairseq_advreg_tools.fileio import acquire_lock
from fairseq_advreg_tools.processes import get_flag_value
from fairseq_advreg_tools.report.runs import parse_run_name
from recipes.runner import bidirectional
from recipes.runner.decoding import Decoding
from recipes.runner.errors import RecipeError
from recipes.runner.flags import Command, remove_path_arguments
from recipes.runner.scripts import ScriptVariables, get_plugin_directory, read_declared_command
from recipes.runner.settings import check_settings, format_settings, write_settings
from recipes.runner.training import has_checkpoints, has_hypotheses, is_trained, run_training

# fairseq's default is every visible GPU, which would make the batch size depend on the machine.
# Loading a batch costs less than transferring it from a worker process.
COMMON_TRAIN_FLAGS = shlex.split(
    "--distributed-world-size 1 --no-epoch-checkpoints --log-format json --num-workers 0"
)
TINY_TRAIN_FLAGS = shlex.split("--max-update 2")
TINY_GENERATE_FLAGS = shlex.split("--beam 1 --max-len-a 0 --max-len-b 4 --max-tokens 16000")


def has_results(run_directory: Path) -> bool:
    """Return whether `run_directory` contains anything that a rerun would reuse."""
    save_directories = run_directory, run_directory / bidirectional.DIRECTORY_NAME
    return has_hypotheses(run_directory) or any(map(has_checkpoints, save_directories))


@dataclass(frozen=True, kw_only=True)
class ModelRun:
    """A model script applied to a prepared dataset.

    Commands are built on demand because they can depend on the manifest, which an earlier step may write.

    Attributes:
        train_flags: Appended to the script's fairseq-train command.
        generate_flags: Appended to the script's fairseq-generate command.
        bidirectional_update_count: The length of bidirectional pretraining, or 0 for none.
        title: A comment that precedes the commands in a dry run.
    """

    script: Path
    size: str
    data_directory: Path
    run_directory: Path
    train_flags: Sequence[str]
    generate_flags: Sequence[str]
    splits: Sequence[str]
    replace_unk_lang: str = ""
    bidirectional_update_count: int = 0
    title: str = ""

    def validate(self) -> None:
        """Raise RecipeError for invalid flags, and for a conflict with the data or with existing runs."""
        self._validate_flags()
        if self._is_data_prepared:
            for split in self.splits:
                if split not in self._dataset.manifest.kept:
                    raise RecipeError(f"{self.data_directory} has no split named {split}")
            if self.bidirectional_update_count:
                bidirectional.check_joint_dictionary(self._dataset)
            self._check_existing_runs()
        if stage := self._build_bidirectional_stage():
            stage.validate()

    def format_commands(self) -> list[str]:
        """Return the lines of a dry run."""
        lines, command = [f"# {self.title}"] if self.title else [], self._build_train_command()
        if stage := self._build_bidirectional_stage():
            lines += stage.format_commands()
            command += stage.finetuning_flags
        return [*lines, shlex.join(command), *self._build_decoding().format_commands()]

    def execute(self) -> None:
        """Train, decode and score, skipping whatever an earlier call has finished."""
        target_lang = self._dataset.config.target_lang  # raises DataError if the data is not prepared
        with acquire_lock(self.run_directory / ".lock", self.run_directory):
            # Another process may have trained this run or a sibling seed since the plan was validated.
            self.validate()
            if not is_trained(self.run_directory):
                self._train()
            self._build_decoding().execute(int(self._get_seed()), target_lang)

    @property
    def _dataset(self) -> PreparedDataset:
        return PreparedDataset(self.data_directory)

    @property
    def _is_data_prepared(self) -> bool:
        return self._dataset.manifest_path.is_file()

    def _get_seed(self) -> str:
        return get_flag_value(self._build_train_command(), "--seed") or "1"

    def _get_appended_train_flags(self) -> list[str]:
        return [*COMMON_TRAIN_FLAGS, *(TINY_TRAIN_FLAGS if self.size == "tiny" else []), *self.train_flags]

    def _get_script_variables(self) -> ScriptVariables:
        source_tokenizer = self._dataset.config.source_tokenizer if self._is_data_prepared else None
        return ScriptVariables(
            size=self.size,
            data_directory=self.data_directory,
            run_directory=self.run_directory,
            plugin_directory=get_plugin_directory(),
            max_update=get_flag_value(self._get_appended_train_flags(), "--max-update"),
            source_tokenizer=source_tokenizer or "",
        )

    def _build_train_command(self, variables: ScriptVariables | None = None) -> Command:
        command = read_declared_command(
            self.script, variables or self._get_script_variables(), "fairseq-train"
        )
        return command + self._get_appended_train_flags()

    def _build_bidirectional_stage(self) -> bidirectional.BidirectionalStage | None:
        if not (update_count := self.bidirectional_update_count):
            return None
        directory = self.run_directory / bidirectional.DIRECTORY_NAME
        variables = replace(
            self._get_script_variables(),
            data_directory=directory,
            run_directory=directory,
            max_update=str(update_count),
        )
        return bidirectional.BidirectionalStage(
            directory=directory, update_count=update_count, base_command=self._build_train_command(variables)
        )

    def _build_decoding(self) -> Decoding:
        command = read_declared_command(self.script, self._get_script_variables(), "fairseq-generate")
        flags = ["--num-workers", "0", *(TINY_GENERATE_FLAGS if self.size == "tiny" else [])]
        if self.replace_unk_lang:
            flags.append("--print-alignment")
        return Decoding(
            command=[*command, *flags, *self.generate_flags],
            checkpoint_path=Path(get_flag_value(command, "--path")),
            dataset=self._dataset,
            run_directory=self.run_directory,
            splits=self.splits,
            replace_unk_lang=self.replace_unk_lang,
        )

    def _format_settings(self) -> str:
        flags = remove_path_arguments(self._build_train_command(), "--save-dir")
        if self.bidirectional_update_count:
            flags += [bidirectional.OPTION, str(self.bidirectional_update_count)]
        return format_settings(self._dataset.manifest_path, flags)

    def _validate_flags(self) -> None:
        for directory in (self.data_directory, self.run_directory):
            if ":" in str(directory):
                raise RecipeError(f"fairseq reads a colon as a path separator: rename {directory}")
        if get_flag_value(self.train_flags, "--save-dir"):
            raise RecipeError("the recipe sets --save-dir to the run directory; remove that flag")
        if not re.fullmatch("0|[1-9][0-9]*", seed := self._get_seed()):
            raise RecipeError(f"--seed must be a non-negative integer, not {seed}")
        command = self._build_train_command()
        epochs, interval = get_flag_value(command, "--max-epoch"), get_flag_value(command, "--save-interval")
        if epochs.isdecimal() and interval.isdecimal() and int(interval) and int(epochs) % int(interval):
            raise RecipeError(
                f"--save-interval {interval} must divide --max-epoch {epochs}, "
                "or fairseq does not save the last epoch"
            )

    def _check_existing_runs(self) -> None:
        """Compare settings: fairseq resumes any checkpoint, and a report averages all seeds of a row."""
        settings = self._format_settings()
        if has_results(self.run_directory):
            check_settings(self.run_directory, settings)
        if parse_run_name(self.run_directory)[1] is not None:
            for sibling in filter(has_results, sorted(self.run_directory.parent.glob("seed*"))):
                check_settings(sibling, settings, ignore_seed=True)

    def _train(self) -> None:
        if not has_results(self.run_directory):
            write_settings(self.run_directory, self._format_settings())
        command = self._build_train_command()
        if stage := self._build_bidirectional_stage():
            if not (self.run_directory / "checkpoint_last.pt").exists():
                stage.execute(self._dataset)
            command += stage.finetuning_flags
        run_training(command, self.run_directory)

"""Bidirectional pretraining: the first stage of Bi-SimCut (Gao et al., 2022).

The model trains on every pair in both directions, without a language tag. The main run then starts from its
last checkpoint with --finetune-from-model, which resets the optimizer, the schedule and the data iterator on
the first launch, and is ignored once the run has a checkpoint_last.pt of its own.
"""

import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from fairseq_advreg_tools.dataset import PreparedDataset
from recipes.runner.errors import RecipeError
from recipes.runner.flags import UNLABELED_FLAG, Command, has_flag, remove_flag
from recipes.runner.training import is_trained, run_training

OPTION = "--bidirectional-updates"
DIRECTORY_NAME = "bidirectional"
# These flags prevent the main run from loading this stage's checkpoint, or bypass the reversed pairs.
_CONFLICTING_FLAGS = (
    "--restore-file",
    "--continue-once",
    "--reset-optimizer",
    "--reset-lr-scheduler",
    "--reset-meters",
    "--reset-dataloader",
    "--no-save",
    "--no-last-checkpoints",
    "--checkpoint-suffix",
    "--train-subset",
)


def check_joint_dictionary(dataset: PreparedDataset) -> None:
    """Raise RecipeError unless both languages have the same dictionary."""
    source_path, target_path = map(dataset.get_dictionary_path, dataset.config.language_codes)
    if source_path.read_bytes() != target_path.read_bytes():
        raise RecipeError(
            f"{OPTION} needs a joint dictionary, but {source_path} and {target_path} differ; "
            "prepare the data with BPE, without --words or --source-tokenizer"
        )


def link_both_directions(dataset: PreparedDataset, output_directory: Path) -> None:
    """Fill `output_directory` with symlinks: `train` is the training set, and `train1` swaps its two sides.

    fairseq concatenates the shards `train`, `train1` and so on, and shuffles the result.
    """
    langs = dataset.config.language_codes
    targets = {path.name: path for path in map(dataset.get_dictionary_path, langs)}
    for shard, content_langs in (("train", langs), ("train1", langs[::-1])):
        for lang, content_lang in zip(langs, content_langs, strict=True):
            link_prefix = dataset.get_binary_prefix(shard, langs, lang).name
            target_prefix = dataset.get_binary_prefix("train", langs, content_lang)
            for extension in (".bin", ".idx"):
                targets[link_prefix + extension] = Path(f"{target_prefix}{extension}")
    # After a kill, the links may point to a data directory that has since been moved.
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir(parents=True)
    for name, target in targets.items():
        (output_directory / name).symlink_to(target.resolve())


@dataclass(frozen=True, kw_only=True)
class BidirectionalStage:
    """The first stage of one run.

    Attributes:
        directory: Its save directory, whose `bin/` holds the linked data while it trains.
        base_command: The run's fairseq-train command, evaluated for `directory` and `update_count`.
    """

    directory: Path
    update_count: int
    base_command: Command

    @property
    def command(self) -> Command:
        """The fairseq-train command. Only `update_count` ends it, and a linear decay ends with it."""
        flags = ["--max-epoch", "0", "--max-update", str(self.update_count), "--disable-validation"]
        # The weight of `train` relative to `train1`. fairseq's default, -1, fails with several shards.
        flags += ["--upsample-primary", "1"]
        if has_flag(self.base_command, "--total-num-update"):
            flags += ["--total-num-update", str(self.update_count)]
        # The linked data has no tokenizer for unlabeled text, and no held-out sets to exclude from it.
        return remove_flag(self.base_command, UNLABELED_FLAG) + flags

    @property
    def finetuning_flags(self) -> list[str]:
        """The flags that initialise the main run from this stage."""
        return ["--finetune-from-model", str(self.directory / "checkpoint_last.pt")]

    def validate(self) -> None:
        """Raise RecipeError if the model or the user's flags are incompatible with this stage."""
        if "--share-all-embeddings" not in self.base_command:
            raise RecipeError(f"{OPTION} needs a model with --share-all-embeddings")
        for flag in _CONFLICTING_FLAGS:
            if has_flag(self.base_command, flag):
                raise RecipeError(f"{OPTION} cannot be combined with {flag}")

    def format_commands(self) -> list[str]:
        """Return the lines of a dry run."""
        links = shlex.quote(str(self.directory / "bin"))
        return [f"# {links} will link to the training pairs in both directions", shlex.join(self.command)]

    def execute(self, dataset: PreparedDataset) -> None:
        """Start or resume the stage on the training pairs of `dataset`, unless it has finished."""
        if not is_trained(self.directory):
            link_both_directions(dataset, self.directory / "bin")
            run_training(self.command, self.directory)
        shutil.rmtree(self.directory / "bin", ignore_errors=True)

"""The plugin's entry in a checkpoint, and safe loading of checkpoint files."""

import logging
import pickle
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch
from fairseq.tasks.translation import TranslationTask
from fairseq.trainer import Trainer

from fairseq_advreg.errors import InvalidCheckpointError

logger = logging.getLogger(__name__)

KEY = "fairseq_advreg"  # in the checkpoint's extra_state, which stock fairseq preserves and ignores
FORMAT_VERSION = 1

Entry = dict[str, Any]
Vocabularies = dict[str, list[str]]  # the tokens of "source" and of "target"


@dataclass(frozen=True, kw_only=True)
class RestoreContext:
    """The checkpoint that a run starts from, and fairseq's --reset-* flags."""

    path: str
    extra_state: dict[str, Any] | None  # None if no file is at `path`
    is_in_save_directory: bool  # false for a parent's checkpoint
    reset_optimizer: bool
    reset_lr_scheduler: bool
    reset_meters: bool

    @property
    def entry(self) -> Entry:
        return get_entry(self.extra_state or {})


@runtime_checkable
class StatefulComponent(Protocol):
    """A task or criterion that keeps state in the entry, which fairseq would not restore otherwise."""

    def save_training_state(self, trainer: Trainer) -> Entry: ...

    def restore_training_state(self, trainer: Trainer, context: RestoreContext) -> None:
        """Restore the state. This is called once at start-up, also without a checkpoint."""


def get_entry(extra_state: dict[str, Any]) -> Entry:
    entry = extra_state.get(KEY, {})
    if (version := entry.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
        raise InvalidCheckpointError(
            f"the checkpoint has format version {version}, from a newer fairseq-advreg; upgrade to open it"
        )
    return entry


def get_vocabularies(task: TranslationTask) -> Vocabularies:
    return {"source": list(task.source_dictionary.symbols), "target": list(task.target_dictionary.symbols)}


def get_languages(task: TranslationTask) -> list[str]:
    return [task.cfg.source_lang, task.cfg.target_lang]


def describe_vocabulary_mismatch(path: str, entry: Entry, task: TranslationTask) -> str | None:
    """Return the first difference between the vocabularies of the checkpoint `path` and of `task`."""
    vocabularies = get_vocabularies(task)
    for side, saved in entry.get("words", {}).items():
        if saved != (current := vocabularies[side]):
            index = next(index for index, (a, b) in enumerate(zip_longest(saved, current)) if a != b)
            return (
                f"vocabulary mismatch: the {side} dictionary of the checkpoint {path} ({len(saved)} "
                f"tokens) differs from the data's ({len(current)} tokens) at index {index}"
            )
    return None


def check_vocabularies(context: RestoreContext, task: TranslationTask, advice: str, strict: bool) -> None:
    """Raise InvalidCheckpointError, or warn unless `strict`, if the checkpoint has other vocabularies."""
    if mismatch := describe_vocabulary_mismatch(context.path, context.entry, task):
        if strict:
            raise InvalidCheckpointError(f"{mismatch}; {advice}")
        logger.warning(mismatch)


def check_direction(path: str, checkpoint: dict[str, Any], task: TranslationTask, advice: str) -> None:
    """Raise InvalidCheckpointError if `task` has the checkpoint's languages in the opposite direction."""
    source, target = get_languages(task)
    if source != target and read_languages(checkpoint) == [target, source]:
        raise InvalidCheckpointError(
            f"the checkpoint {path} translates {target} to {source}, not {source} to {target}; {advice}"
        )


def read_languages(checkpoint: dict[str, Any]) -> list[str] | None:
    """Return the source and target language. The settings come first, so that --model-overrides applies."""
    settings = checkpoint["cfg"].get("task")
    get_setting = settings.get if isinstance(settings, Mapping) else partial(getattr, settings)
    languages = [get_setting(name, None) for name in ("source_lang", "target_lang")]
    if all(languages):
        return languages
    if saved := get_entry(checkpoint["extra_state"]).get("languages"):
        return saved
    # fairseq inferred the languages from the names of the training files, and did not save them.
    paths = Path(get_setting("data", None) or "").glob("train.*-*.*.idx")
    directions = {path.name.split(".")[1] for path in paths}
    return directions.pop().split("-") if len(directions) == 1 else None


@contextmanager
def convert_load_errors(path: str | Path) -> Iterator[None]:
    """Convert the errors of `torch.load` to an InvalidCheckpointError that names `path`."""
    try:
        yield
    except pickle.UnpicklingError as error:
        if zipfile.is_zipfile(path):
            message = f"{path} holds more than weights and plain data, so it could run code"
        else:
            message = (
                f"cannot read the checkpoint {path}: it is corrupt, holds more than weights and plain data, "
                "or is in the format from before torch 1.6, which needs torch<2.16"
            )
        raise InvalidCheckpointError(message) from error
    except (EOFError, OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0] or "it is empty"
        raise InvalidCheckpointError(f"cannot read the checkpoint {path}: {cause}") from error


def load_checkpoint_file(path: str | Path) -> dict[str, Any]:
    """Load a fairseq checkpoint with torch's safe loader. Tensors are read from the file on demand."""
    with convert_load_errors(path):
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    if not (isinstance(checkpoint, dict) and {"cfg", "args"} & checkpoint.keys()):
        raise InvalidCheckpointError(f"{path} is not a fairseq checkpoint: it holds no configuration")
    return checkpoint

"""Keep a training command from overwriting, or being mistaken for, another run in its --save-dir."""

import copy
import logging
import math
import re
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils
from fairseq.dataclass.configs import CheckpointConfig
from fairseq.tasks.translation import TranslationTask
from fairseq.trainer import Trainer
from omegaconf import OmegaConf

from fairseq_advreg.checkpoint import check_direction, load_checkpoint_file
from fairseq_advreg.errors import InvalidCheckpointError, InvalidConfigError
from fairseq_advreg.patches.diagnostics import check_checkpoint_flags, restore_run
from fairseq_advreg.patches.registry import create_wrapper_patch
from fairseq_advreg.patches.run_settings import Config, describe_changed_settings

logger = logging.getLogger(__name__)

LOCK_FILE_NAME = ".train.lock"
DEFAULT_RESTORE_FILE = "checkpoint_last.pt"
RESET_FLAGS = ("reset_optimizer", "reset_lr_scheduler", "reset_meters", "reset_dataloader")


class PreviousRun:
    """The latest checkpoint in --save-dir, compared with the current command."""

    def __init__(self, path: Path, trainer: Trainer) -> None:
        self._path, self._trainer, self._cfg = path, trainer, trainer.cfg.checkpoint
        self._checkpoint: dict[str, Any] = {}
        # fairseq reports an unreadable file if it loads it, and --restore-file can name an intact one.
        with suppress(InvalidCheckpointError):
            checkpoint = load_checkpoint_file(path)
            self._checkpoint = {key: checkpoint.get(key) or {} for key in ("cfg", "extra_state")}
        self._saved_config: Config = self._checkpoint.get("cfg", {})
        current_config: Any = OmegaConf.to_container(trainer.cfg, resolve=True, enum_to_str=True)
        self._changes = describe_changed_settings(self._saved_config, current_config)

    def resolve_restore_flags(self) -> CheckpointConfig:
        """Return the flags to load with: without --restore-file and --reset-* if they were already applied.

        Raises:
            InvalidConfigError: The command is another experiment, and would overwrite the checkpoints.
        """
        cfg, saved = self._cfg, self._saved_config.get("checkpoint", {})
        has_restore_file = cfg.restore_file != DEFAULT_RESTORE_FILE
        has_reset = any(cfg[flag] for flag in RESET_FLAGS)
        is_repeated = all(saved.get(flag) == cfg[flag] for flag in RESET_FLAGS) and (
            Path(saved.get("restore_file", "")).resolve() == Path(cfg.restore_file).resolve()
        )
        parent = cfg.restore_file if has_restore_file else cfg.finetune_from_model
        has_own_parent = bool(parent) and Path(parent).parent.resolve() == self._path.parent.resolve()

        if not self._path.name.startswith("checkpoint_last"):
            # After a kill during the first save, the same command has nothing to lose by starting over.
            is_restart = not (self._changes or saved.get("no_last_checkpoints"))
            if is_restart or (has_own_parent and not (is_repeated and has_reset)):
                return cfg
            raise self._create_error(
                f"it has no checkpoint_last.pt to resume, and {self._path.name} is there"
            )
        if has_restore_file and not has_own_parent:
            if not is_repeated:
                raise self._create_error(
                    f"starting from --restore-file {cfg.restore_file} would overwrite it",
                    "omit --restore-file and --reset-* to resume it, or use another --save-dir",
                )
        elif (has_restore_file or has_reset) and (self._changes or not is_repeated):
            return cfg  # a new stage of the same run
        self._check_same_run()
        if not (has_restore_file or has_reset):
            return cfg
        logger.info("resuming %s, to which --restore-file and --reset-* were already applied", self._path)
        resume_cfg = copy.copy(cfg)  # the trainer's own flags are saved, for the next comparison
        resume_cfg.restore_file = DEFAULT_RESTORE_FILE
        for flag in RESET_FLAGS:
            resume_cfg[flag] = False
        return resume_cfg

    def check_remaining_updates(self, next_epoch: int) -> None:
        """Raise InvalidConfigError if the command has new settings, but would train nothing with them."""
        limits = self._trainer.cfg.optimization
        is_finished = (
            next_epoch > (limits.max_epoch or math.inf) or self._trainer.get_lr() <= limits.stop_min_lr
        )
        if is_finished and self._changes:
            raise self._create_error(
                f"it has finished, so nothing would be trained with {', '.join(self._changes[:3])}",
                "use another --save-dir, or raise the limit that ended the run to continue it",
            )

    def _check_same_run(self) -> None:
        seed, task = self._trainer.cfg.common.seed, self._trainer.task
        if (saved_seed := self._saved_config.get("common", {}).get("seed", seed)) != seed:
            raise self._create_error(
                f"it has --seed {saved_seed}, not {seed}",
                f"use another --save-dir, or --seed {saved_seed} to continue it",
            )
        if self._checkpoint and isinstance(task, TranslationTask):
            check_direction(str(self._path), self._checkpoint, task, "use another --save-dir")

    def _create_error(self, reason: str, advice: str = "use another --save-dir") -> InvalidConfigError:
        return InvalidConfigError(f"--save-dir {self._cfg.save_dir} holds an earlier run: {reason}; {advice}")


def _load_checkpoint(original: Callable, cfg: CheckpointConfig, trainer: Trainer, **kwargs: Any) -> Any:
    check_checkpoint_flags(cfg)
    directory, path = Path(cfg.save_dir), None
    if not cfg.no_save and directory.is_dir():
        if trainer.should_save_checkpoint_on_current_rank:
            _lock_directory(directory, trainer)
        path = _find_latest_checkpoint(directory, trainer.checkpoint_suffix)
    if path is None:
        return restore_run(original, cfg, trainer, **kwargs)
    previous_run = PreviousRun(path, trainer)
    extra_state, batches = restore_run(original, previous_run.resolve_restore_flags(), trainer, **kwargs)
    previous_run.check_remaining_updates(batches.next_epoch_idx)
    return extra_state, batches


def _lock_directory(directory: Path, trainer: Trainer) -> None:
    """Hold a lock for the lifetime of `trainer`. The operating system releases it after a kill."""
    from filelock import FileLock, Timeout  # loads asyncio and sqlite3, which decoding does not need

    lock_path = directory.resolve() / f"{LOCK_FILE_NAME}{trainer.checkpoint_suffix}"
    lock = FileLock(lock_path, thread_local=False, is_singleton=True)
    try:
        lock.acquire(timeout=0)
    except Timeout as error:
        raise InvalidConfigError(
            f"another process is training in --save-dir {directory}; stop it, or use another --save-dir"
        ) from error
    except (NotImplementedError, OSError) as error:
        logger.warning("cannot lock %s, so a concurrent run would not be detected: %s", directory, error)
    else:
        weakref.finalize(trainer, lock.release)


def _find_latest_checkpoint(directory: Path, suffix: str) -> Path | None:
    if (last_path := directory / f"checkpoint_last{suffix}.pt").is_file():
        return last_path
    pattern = re.compile(rf"checkpoint(\d+|_\d+_\d+|_best){re.escape(suffix)}\.pt")
    paths = [path for path in directory.iterdir() if pattern.fullmatch(path.name) and path.is_file()]
    return max(paths, key=lambda path: path.stat().st_mtime, default=None)


PATCHES = (
    create_wrapper_patch(
        "Resume a repeated --restore-file command, and reject a second run in one --save-dir",
        "all",
        (checkpoint_utils, "load_checkpoint", _load_checkpoint),
    ),
)

"""Patches to fairseq's error messages and warnings."""

import logging
import sys
import traceback
import warnings
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils, options, utils
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.dataclass.configs import CheckpointConfig
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.tasks import TASK_REGISTRY
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from fairseq.trainer import Trainer

from fairseq_advreg.checkpoint import convert_load_errors
from fairseq_advreg.errors import InvalidConfigError
from fairseq_advreg.patches.registry import Patch, create_wrapper_patch
from fairseq_advreg.utils import override_attribute

# Patterns for the start of each message, and for the modules that it is attributed to.
HIDDEN_WARNINGS = (
    (r"(?s).*(deprecated|no longer experimental|version_base)", r"(hydra|fairseq|fairseq_cli)\."),
    (r"\s*'.*' is validated against ConfigStore schema", ""),
    (r"Support for mismatched key_padding_mask and attn_mask", r"torch\."),
    (r"`torch\.nn\.utils\.weight_norm` is deprecated", r"torch\."),
    (r"'pin_memory' argument is set as true", r"torch\."),
)


def _hide_warnings() -> None:
    """Hide the warnings that only fairseq's authors can act on, unless Python was given a -W option."""
    if not sys.warnoptions:
        for message, module in HIDDEN_WARNINGS:
            warnings.filterwarnings("ignore", message, module=module)
    # Importing fairseq enables every library's debug log.
    logging.getLogger("hydra").setLevel(logging.INFO)


def _parse_arguments(original: Callable, parser: ArgumentParser, *args: Any, **kwargs: Any) -> Any:
    """Omit the pages of usage text before an error, and list the selected components' flags in --help."""
    _add_component_help(parser, kwargs.get("input_args") or (args[0] if args else None) or sys.argv[1:])
    with override_attribute(parser, "print_usage", lambda file: None):
        arguments = original(parser, *args, **kwargs)
    check_checkpoint_flags(arguments)  # without iopath, fairseq-train would exit 0 before it has a trainer
    return arguments


def _add_component_help(parser: ArgumentParser, arguments: list[str]) -> None:
    """fairseq prints the help before it adds the flags of the criterion, task and architecture."""
    if not {"-h", "--help"} & set(arguments):
        return
    selector = ArgumentParser(add_help=False, allow_abbrev=False)
    for flags in (["--criterion"], ["--task"], ["--arch", "-a"]):
        selector.add_argument(*flags, nargs="?")
    selected, _ = selector.parse_known_args(arguments)
    for name, registry in (
        (selected.criterion, CRITERION_REGISTRY),
        (selected.task, TASK_REGISTRY),
        (selected.arch, ARCH_MODEL_REGISTRY),
    ):
        if name in registry:
            registry[name].add_args(parser.add_argument_group(name))


def _set_up_task(original: Callable, task_class: type, cfg: TranslationConfig, **kwargs: Any) -> Any:
    try:
        return original(task_class, cfg, **kwargs)
    except Exception as error:  # fairseq raises the base class when it finds no language pair
        directory = Path(utils.split_paths(cfg.data or "")[0])
        if any(directory.glob("dict.*.txt")):
            raise
        hint = f"use {directory / 'bin'}" if (directory / "bin").is_dir() else "it has no dict.LANG.txt"
        raise InvalidConfigError(f"{directory} is not a directory of binarized data: {hint}") from error


def _load_checkpoint_file(original: Callable, path: str, *args: Any, **kwargs: Any) -> Any:
    with convert_load_errors(path):
        return original(path, *args, **kwargs)


def check_checkpoint_flags(cfg: object) -> None:
    """Reject asynchronous writes in `cfg`, which is the parsed command line or its checkpoint section."""
    if getattr(cfg, "write_checkpoints_asynchronously", False):
        raise InvalidConfigError(
            "--write-checkpoints-asynchronously is not supported: it overwrites checkpoints in place, "
            "and does not update checkpoint_last.pt; remove the flag"
        )


def restore_run(original: Callable, cfg: CheckpointConfig, trainer: Trainer, **kwargs: Any) -> Any:
    """Call `original`, which is fairseq's `load_checkpoint`, and report invalid flags in one line."""
    task = trainer.task
    # fairseq would fail at the first validation, before it has saved anything.
    if cfg.best_checkpoint_metric == "bleu" and type(task) is TranslationTask and not task.cfg.eval_bleu:
        raise InvalidConfigError("--best-checkpoint-metric bleu needs --eval-bleu")
    try:
        return original(cfg, trainer, **kwargs)
    except ValueError as error:
        # The original function itself raises ValueError only for invalid checkpoint flags.
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if frame.f_code is original.__code__:
            raise InvalidConfigError(str(error)) from error
        raise


PATCHES = (
    Patch("Hide the warnings about fairseq's own use of hydra and torch", "all", _hide_warnings),
    create_wrapper_patch(
        "Report an invalid flag, data directory or checkpoint in one line",
        "all",
        (options, "parse_args_and_arch", _parse_arguments),
        (TranslationTask, "setup_task", _set_up_task),
        (checkpoint_utils, "load_checkpoint_to_cpu", _load_checkpoint_file),
    ),
)

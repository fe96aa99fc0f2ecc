"""Save and restore, through the plugin's checkpoint entry, the training state that fairseq loses."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq.tasks.translation import TranslationTask
from fairseq.trainer import Trainer

from fairseq_advreg.checkpoint import (
    FORMAT_VERSION,
    KEY,
    Entry,
    RestoreContext,
    StatefulComponent,
    check_vocabularies,
    get_languages,
    get_vocabularies,
)
from fairseq_advreg.patches.registry import create_wrapper_patch

logger = logging.getLogger(__name__)


class ComponentState:
    """The state of the task and the criterion, and the vocabularies, which identify the embeddings' rows."""

    def save(self, trainer: Trainer) -> Entry:
        entry: Entry = {}
        if isinstance(task := trainer.task, TranslationTask):
            entry = {"words": get_vocabularies(task), "languages": get_languages(task)}
        for component in self._list_components(trainer):
            entry |= component.save_training_state(trainer)
        return entry

    def restore(self, trainer: Trainer, context: RestoreContext) -> None:
        for component in self._list_components(trainer):
            component.restore_training_state(trainer, context)
        if isinstance(trainer.task, TranslationTask):
            # Stock fine-tuning may assign new tokens to spare rows on purpose.
            advice = "use the checkpoint's data directory, or another --save-dir"
            check_vocabularies(context, trainer.task, advice, strict=not context.reset_optimizer)

    def _list_components(self, trainer: Trainer) -> list[StatefulComponent]:
        components = trainer.task, trainer.get_criterion()
        return [component for component in components if isinstance(component, StatefulComponent)]


class EarlyStoppingState:
    """The --patience count. Without it, a finished run also trains on when its command is repeated."""

    def save(self, trainer: Trainer) -> Entry:
        counter = self._get_counter()
        if not hasattr(counter, "best"):
            return {}
        scope = self._get_scope(trainer)
        return {"patience": {"of": scope, "best": float(counter.best), "since": counter.num_runs}}

    def restore(self, trainer: Trainer, context: RestoreContext) -> None:
        counter, saved, cfg = self._get_counter(), context.entry.get("patience"), trainer.cfg
        if counter is None or not context.is_in_save_directory:
            return
        is_reset = context.reset_optimizer or context.reset_meters
        if saved and saved["of"] == self._get_scope(trainer) and not is_reset:
            counter.best, counter.num_runs = saved["best"], saved["since"]
            if 0 < cfg.checkpoint.patience <= counter.num_runs:
                self._disable_further_training(trainer, context, "--patience")
        if 0 < cfg.optimization.max_update <= trainer.get_num_updates():
            self._disable_further_training(trainer, context, "--max-update")
        training_seconds = (context.extra_state or {}).get("previous_training_time", 0)
        if 0 < 3600 * cfg.optimization.stop_time_hours < training_seconds:
            self._disable_further_training(trainer, context, "--stop-time-hours")

    def _get_counter(self) -> Any:
        """Return the function whose attributes hold the count. Under `python -m` it is in __main__."""
        for module in ("__main__", "fairseq_cli.train"):
            if counter := getattr(sys.modules.get(module), "should_stop_early", None):
                return counter
        return None

    def _get_scope(self, trainer: Trainer) -> list[str]:
        """Return the settings that a count is valid for. A converged run can continue under other ones."""
        cfg = trainer.cfg
        return [cfg.checkpoint.best_checkpoint_metric, cfg.dataset.valid_subset, cfg.criterion._name]

    def _disable_further_training(self, trainer: Trainer, context: RestoreContext, limit: str) -> None:
        logger.info("%s has reached its %s; raise that limit to continue", context.path, limit)
        # The only limit that fairseq checks before an update. 0 would mean no limit.
        trainer.cfg.optimization.max_epoch = -1


class PlateauSchedulerState:
    """The bad-epoch count of reduce_lr_on_plateau, and the step that fairseq takes after saving."""

    def save(self, trainer: Trainer) -> Entry:
        if not self._is_in_use(trainer):
            return {}
        return {"bad_epochs": trainer.lr_scheduler.lr_scheduler.num_bad_epochs}

    def restore(self, trainer: Trainer, context: RestoreContext) -> None:
        if context.extra_state is None or context.reset_optimizer or context.reset_lr_scheduler:
            return
        if self._is_in_use(trainer) and "bad_epochs" in context.entry:
            trainer.lr_scheduler.lr_scheduler.num_bad_epochs = context.entry["bad_epochs"]
            position = context.extra_state["train_iterator"]
            if position.get("iterations_in_epoch") == 0:
                trainer.lr_step(position["epoch"] - 1, context.extra_state["val_loss"])

    def _is_in_use(self, trainer: Trainer) -> bool:
        return trainer.cfg.lr_scheduler._name == "reduce_lr_on_plateau"


STATES = ComponentState(), EarlyStoppingState(), PlateauSchedulerState()


def _create_state_dict(original: Callable, trainer: Trainer) -> dict[str, Any]:
    checkpoint = original(trainer)
    entry = checkpoint["extra_state"].setdefault(KEY, {"format_version": FORMAT_VERSION})
    for state in STATES:
        entry.update(state.save(trainer))
    return checkpoint


def _load_checkpoint(
    original: Callable,
    trainer: Trainer,
    filename: str,
    reset_optimizer: bool = False,
    reset_lr_scheduler: bool = False,
    optimizer_overrides: dict[str, Any] | None = None,
    reset_meters: bool = False,
) -> dict[str, Any] | None:
    if trainer.data_parallel_world_size > 1:
        # Rank 0 would broadcast a pickle of omegaconf objects, which torch's safe loader rejects.
        # The trainer already requires the file on every rank.
        trainer.cfg.checkpoint.load_checkpoint_on_all_dp_ranks = True
    extra_state = original(
        trainer, filename, reset_optimizer, reset_lr_scheduler, optimizer_overrides, reset_meters
    )
    context = RestoreContext(
        path=filename,
        extra_state=extra_state,
        is_in_save_directory=Path(filename).parent.resolve()
        == Path(trainer.cfg.checkpoint.save_dir).resolve(),
        reset_optimizer=reset_optimizer,
        reset_lr_scheduler=reset_lr_scheduler,
        reset_meters=reset_meters,
    )
    for state in STATES:
        state.restore(trainer, context)
    return extra_state


PATCHES = (
    create_wrapper_patch(
        "Resume on every rank, with the task's state, the early-stopping count and the plateau schedule",
        "all",
        (Trainer, "state_dict", _create_state_dict),
        (Trainer, "load_checkpoint", _load_checkpoint),
    ),
)

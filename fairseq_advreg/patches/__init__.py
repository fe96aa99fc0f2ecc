"""Patches to stock fairseq, by subsystem. Each wrapper's docstring gives the symptom that it prevents."""

from fairseq_advreg.patches import (
    checkpoint_io,
    collation,
    data_loading,
    diagnostics,
    distributed,
    expressions,
    interactive,
    legacy,
    model_loading,
    optimizers,
    save_directory,
    scoring,
    trainer_state,
    translation_tasks,
)

PATCHES = (
    *data_loading.PATCHES,
    *collation.PATCHES,
    *checkpoint_io.PATCHES,
    *expressions.PATCHES,
    *model_loading.PATCHES,
    *save_directory.PATCHES,
    *trainer_state.PATCHES,
    *distributed.PATCHES,
    *optimizers.PATCHES,
    *translation_tasks.PATCHES,
    *scoring.PATCHES,
    *interactive.PATCHES,
    *legacy.PATCHES,
    *diagnostics.PATCHES,
)

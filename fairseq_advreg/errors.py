"""The errors that end a fairseq command."""

import sys
from pathlib import Path


class FatalError(SystemExit, ValueError):
    """A `ValueError` to callers. Uncaught, it ends the command with one line and no traceback.

    It derives from `SystemExit` because the plugin does not own the `main` of fairseq's commands. hydra and
    spawned ranks catch it, and print it as the last line of a traceback.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.code = f"{Path(sys.argv[0]).name}: error: {message}"


class InvalidConfigError(FatalError):
    """A flag has an invalid value, or conflicts with another flag or with the data."""


class UnsupportedModelError(FatalError):
    """The criterions cannot compute their objective on this model."""


class InvalidCheckpointError(FatalError):
    """A checkpoint is unreadable, or does not match the run."""


class CheckpointWriteError(FatalError):
    """A checkpoint could not be written."""

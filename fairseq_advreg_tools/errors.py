"""Exceptions for invalid input. Each message is one line that names the cause and, if possible, the fix."""

TOO_FEW_PAIRS_EXIT_STATUS = 3


class AdvregError(ValueError):
    """Base class of the errors that `fairseq-advreg` prints without a traceback."""

    exit_status = 1


class ConfigurationError(AdvregError):
    """A flag has an invalid value, or conflicts with another flag or with an existing directory."""


class DataError(AdvregError):
    """A corpus, prepared dataset or run directory is missing, corrupt, inconsistent or not writable."""


class EncodingError(DataError):
    """A file's bytes are not valid in the expected encoding."""


class TooFewPairsError(DataError):
    """The corpus cannot fill the requested train, valid and test sizes."""

    exit_status = TOO_FEW_PAIRS_EXIT_STATUS


class CheckpointError(AdvregError):
    """A checkpoint or model directory is missing, or does not fit the data or the other checkpoints."""


class DecodingError(AdvregError):
    """`fairseq-generate` failed, or produced unusable output."""


class TrainingError(AdvregError):
    """`fairseq-train` failed."""


class PretrainedModelError(AdvregError):
    """A pretrained model or its tokenizer cannot be loaded or is unsupported."""


def format_flag(field_name: str) -> str:
    """Return the command-line flag of a config field: `--max-length` for `max_length`."""
    return "--" + field_name.replace("_", "-")


def format_setting_change(field_name: str, old_value: object, new_value: object) -> str:
    """Describe a changed flag, as in `--seed 1 (now 2)` or `--words unset (now set)`."""
    return f"{format_flag(field_name)} {_format_value(old_value)} (now {_format_value(new_value)})"


def _format_value(value: object) -> str:
    return "unset" if value is None or value is False else "set" if value is True else str(value)

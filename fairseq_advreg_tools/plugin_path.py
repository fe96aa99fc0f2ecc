"""The location of the plugin package, found without importing it."""

import importlib.util
from pathlib import Path

from fairseq_advreg_tools.errors import ConfigurationError


def find_plugin_directory() -> Path:
    """Return the directory to pass to fairseq as `--user-dir`."""
    spec = importlib.util.find_spec("fairseq_advreg")
    if spec is None or spec.origin is None:
        raise ConfigurationError("the fairseq_advreg package is not installed")
    return Path(spec.origin).resolve().parent

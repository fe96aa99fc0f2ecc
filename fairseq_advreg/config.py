"""Helpers for fairseq's config dataclasses, whose fields become command-line flags."""

import math
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import field
from typing import Any

from fairseq_advreg.errors import InvalidConfigError
from fairseq_advreg_tools.errors import format_flag


def make_config_field(default: Any, description: str) -> Any:
    return field(default=default, metadata={"help": description})


def check_minimum(cfg: object, minimum: float, *field_names: str) -> None:
    """Raise InvalidConfigError unless each named field of `cfg` is None or a finite number >= `minimum`."""
    for name in field_names:
        value = getattr(cfg, name)
        if value is not None and not minimum <= value < math.inf:
            raise InvalidConfigError(f"{format_flag(name)} must be a finite number >= {minimum}, not {value}")


def check_probability(cfg: object, *field_names: str) -> None:
    """Raise InvalidConfigError unless each named field of `cfg` is in [0, 1)."""
    for name in field_names:
        if not 0 <= (value := getattr(cfg, name)) < 1:
            raise InvalidConfigError(f"{format_flag(name)} must be >= 0 and < 1, not {value}")


def convert_to_dict(cfg: Namespace | Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the fields of a model's config, which is a Namespace for fairseq's older architectures."""
    return vars(cfg) if isinstance(cfg, Namespace) else dict(cfg or {})

"""Compare the settings of two training commands."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from fairseq_advreg.config import convert_to_dict
from fairseq_advreg_tools.errors import format_flag

Config = dict[str, Any]  # by section, as a checkpoint stores it

_COMPONENT_SECTIONS = ("criterion", "task", "model", "optimizer", "lr_scheduler")
# The settings of the other sections that affect the weights. Limits, logging and devices are left out.
_GENERAL_SETTINGS = {
    "common": ("seed",),
    "dataset": ("train_subset", "max_tokens", "batch_size"),
    "optimization": ("lr", "update_freq", "clip_norm", "sentence_avg"),
    "checkpoint": ("finetune_from_model",),
}


def describe_changed_settings(saved_config: Config, current_config: Config) -> list[str]:
    """Return a description of each setting that both configs have, with different values."""
    saved, current = _collect_settings(saved_config), _collect_settings(current_config)
    return [
        f"{format_flag(name)} {value} (was {saved[name]})"
        for name, value in current.items()
        if name in saved and not _is_equivalent(saved[name], value)
    ]


def _collect_settings(config: Config) -> dict[str, Any]:
    sections = {name: convert_to_dict(value) for name, value in config.items() if _is_section(value)}
    # An older component's section is a Namespace of all the flags.
    general_names = {
        name for section, values in sections.items() if section not in _COMPONENT_SECTIONS for name in values
    }
    settings = {}
    for section in _COMPONENT_SECTIONS:
        values = sections.get(section, {})
        settings["arch" if section == "model" else section] = values.get("_name")
        settings |= {
            name: value
            for name, value in values.items()
            if name not in general_names and not name.startswith(("_", "eval_"))
        }
    for section, names in _GENERAL_SETTINGS.items():
        settings |= {name: sections.get(section, {}).get(name) for name in names}
    # These are None if fairseq inferred them; `check_direction` compares the languages.
    return {name: value for name, value in settings.items() if name not in ("source_lang", "target_lang")}


def _is_section(value: object) -> bool:
    return isinstance(value, dict | Namespace)


def _is_equivalent(saved: Any, current: Any) -> bool:
    """Return whether the values are equal, or are paths to one file, which may have been moved."""
    if saved == current:
        return True
    try:
        return Path(current).exists() and (not Path(saved).exists() or Path(saved).samefile(current))
    except (TypeError, OSError):
        return False

"""Decide which rows of a table receive each of the user's criterion flags.

fairseq rejects a flag that the selected criterion does not define. The runner cannot import the criterions'
dataclasses, so tests/recipes/test_criterion_flags.py checks FLAG_REQUIREMENTS against them.
"""

from collections.abc import Sequence
from enum import Enum, auto

from fairseq_advreg_tools.processes import get_flag_value

# Baseline training with the plugin's faster step and its --adv-precision.
UNPERTURBED = ["--criterion", "adv_ce", "--adv-weight", "0"]


class Feature(Enum):
    """A property of a run's objective that a flag can require."""

    PLUGIN_CRITERION = auto()
    VAT_CONFIG = auto()
    UNLABELED_DATA = auto()
    CRITIC = auto()
    ADVT_TERM = auto()
    KL_TERM = auto()
    PERTURBED_PASS = auto()


CRITERION_FEATURES = {
    "adv_ce": {Feature.PLUGIN_CRITERION},
    "vat_kl": {Feature.PLUGIN_CRITERION, Feature.VAT_CONFIG, Feature.UNLABELED_DATA},
    "wgan_gp_critic": {Feature.PLUGIN_CRITERION, Feature.VAT_CONFIG, Feature.CRITIC},
}
# The first prefix that matches applies. Every row receives a flag that matches none.
FLAG_REQUIREMENTS = {
    "--adv-kl-": Feature.ADVT_TERM,
    "--adv-cutoff": Feature.PERTURBED_PASS,
    "--adv-": Feature.PLUGIN_CRITERION,
    "--vat-gradient": Feature.KL_TERM,
    "--vat-unlabeled": Feature.UNLABELED_DATA,
    "--vat-refresh-updates": Feature.UNLABELED_DATA,
    "--vat-": Feature.VAT_CONFIG,
    "--critic-": Feature.CRITIC,
    "--gp-": Feature.CRITIC,
    "--lac-translation-weight": Feature.CRITIC,
    "--lac-perturbation": Feature.CRITIC,
}


def is_unperturbed(row_flags: Sequence[str]) -> bool:
    """Return whether the row is a baseline that selects a plugin criterion only for its faster step."""
    return get_flag_value(row_flags, "--adv-weight") == "0"


def select_user_flags(row_flags: Sequence[str], user_flags: Sequence[str]) -> list[str]:
    """Return those of `user_flags`, with their values, that apply to a row with `row_flags`."""
    features = _get_features(row_flags, user_flags)
    selected, requirement = [], None
    for argument in user_flags:
        if argument.startswith("--"):
            prefix = next(filter(argument.startswith, FLAG_REQUIREMENTS), "")
            requirement = FLAG_REQUIREMENTS.get(prefix)
        if requirement is None or requirement in features:
            selected.append(argument)
    if is_unperturbed(row_flags) and get_flag_value(selected, "--adv-weight"):
        selected += ["--adv-weight", "0"]
    return selected


def _get_features(row_flags: Sequence[str], user_flags: Sequence[str]) -> set[Feature]:
    flags = [*row_flags, *user_flags]
    criterion = get_flag_value(flags, "--criterion")
    features = set(CRITERION_FEATURES.get(criterion, ()))
    lac_perturbation = get_flag_value(flags, "--lac-perturbation") if Feature.CRITIC in features else ""
    has_vat = criterion == "vat_kl" or lac_perturbation == "vat"
    has_advt = (
        criterion == "adv_ce"
        or lac_perturbation == "advt"
        or (Feature.VAT_CONFIG in features and "--vat-with-advt" in flags)
    )
    if has_advt:
        features.add(Feature.ADVT_TERM)
    if (has_advt or has_vat) and not is_unperturbed(row_flags):
        features.add(Feature.PERTURBED_PASS)
        if has_vat or not _is_zero(get_flag_value(flags, "--adv-kl-weight", "0")):
            features.add(Feature.KL_TERM)
    return features


def _is_zero(value: str) -> bool:
    try:
        return float(value) == 0
    except ValueError:
        return False  # fairseq reports the invalid value

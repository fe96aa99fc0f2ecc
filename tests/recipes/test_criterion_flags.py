"""The routing of a user's flags to rows, checked against the criterions' config dataclasses."""

from dataclasses import fields

import pytest
from fairseq.criterions import CRITERION_DATACLASS_REGISTRY, CRITERION_REGISTRY

from fairseq_advreg_tools.errors import format_flag
from recipes.runner.criterion_flags import CRITERION_FEATURES, select_user_flags

PLUGIN_CRITERIONS = [
    name
    for name, criterion in CRITERION_REGISTRY.items()
    if criterion.__module__.startswith("fairseq_advreg.")
]
# The flags that enable every loss term of a criterion.
ALL_TERMS = {
    "adv_ce": "--adv-kl-weight 1",
    "vat_kl": "--vat-with-advt",
    "wgan_gp_critic": "--lac-perturbation vat --vat-with-advt",
}


def get_criterion_flags(criterion):
    """Return the flags of the criterion's own fields, without the interpolated copies of other options."""
    config_fields = fields(CRITERION_DATACLASS_REGISTRY[criterion])
    return {format_flag(field.name) for field in config_fields if not str(field.default).startswith("${")}


def test_routing_covers_every_plugin_criterion():
    assert sorted(CRITERION_FEATURES) == sorted(PLUGIN_CRITERIONS)


@pytest.mark.parametrize("criterion", ["label_smoothed_cross_entropy", *PLUGIN_CRITERIONS])
def test_row_receives_exactly_the_flags_of_its_criterion(criterion):
    row_flags = ["--criterion", criterion, *ALL_TERMS.get(criterion, "").split()]
    all_flags = set().union(*map(get_criterion_flags, PLUGIN_CRITERIONS))
    selected = {flag for flag in all_flags if select_user_flags(row_flags, [flag])}
    assert selected == get_criterion_flags(criterion)


@pytest.mark.parametrize(
    ("row_flags", "expected"),
    [
        ("", ""),
        ("--criterion adv_ce --adv-weight 0", "--adv-cuda-graphs off"),
        ("--criterion adv_ce", "--adv-cutoff 0.1 --adv-cuda-graphs off"),
        ("--criterion adv_ce --adv-kl-weight 0.0", "--adv-cutoff 0.1 --adv-cuda-graphs off"),
        (
            "--criterion adv_ce --adv-kl-weight 1",
            "--vat-gradient=both --adv-cutoff 0.1 --adv-cuda-graphs off",
        ),
        ("--criterion vat_kl", "--vat-gradient=both --adv-cutoff 0.1 --adv-cuda-graphs off"),
        ("--criterion wgan_gp_critic", "--adv-cuda-graphs off"),
        ("--criterion wgan_gp_critic --lac-perturbation advt", "--adv-cutoff 0.1 --adv-cuda-graphs off"),
    ],
)
def test_loss_term_flags_reach_only_rows_with_that_term(row_flags, expected):
    user_flags = ["--vat-gradient=both", "--adv-cutoff", "0.1", "--adv-cuda-graphs", "off"]
    assert select_user_flags(row_flags.split(), user_flags) == expected.split()


def test_user_kl_weight_enables_vat_gradient():
    user_flags = ["--vat-gradient", "both", "--adv-kl-weight", "3"]
    assert select_user_flags(["--criterion", "adv_ce"], user_flags) == user_flags

"""The reference pages list every training flag and every patch."""

import re
from dataclasses import fields

import pytest
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterionConfig
from fairseq.tasks.translation import TranslationConfig

from fairseq_advreg.criterions.config import AdversarialConfig
from fairseq_advreg.criterions.vat_kl import VatKlConfig
from fairseq_advreg.criterions.wgan_gp_critic import WganGpConfig
from fairseq_advreg.patches import PATCHES
from fairseq_advreg.tasks.lac import LacConfig
from fairseq_advreg_tools.errors import format_flag
from tests.helpers.commands import ROOT

OPTIONS_PAGE = (ROOT / "docs/reference/training-options.md").read_text(encoding="utf-8")
PATCHES_PAGE = (ROOT / "docs/reference/fairseq-patches.md").read_text(encoding="utf-8")


def parse_table_rows(markdown):
    """Return the cells of each table row, including header rows, without backticks."""
    rows = re.findall(r"^\| (?!--- )(.*) \|$", markdown.replace("`", ""), re.MULTILINE)
    return [row.split(" | ") for row in rows]


@pytest.mark.parametrize(
    ("config_class", "fairseq_class"),
    [
        (AdversarialConfig, LabelSmoothedCrossEntropyCriterionConfig),
        (VatKlConfig, LabelSmoothedCrossEntropyCriterionConfig),
        (WganGpConfig, LabelSmoothedCrossEntropyCriterionConfig),
        (LacConfig, TranslationConfig),
    ],
)
def test_every_config_field_is_documented(config_class, fairseq_class):
    # A field without help text is an interpolation of one of fairseq's own flags.
    field_names = {field.name for field in fields(config_class) if "help" in field.metadata}
    field_names -= {field.name for field in fields(fairseq_class)}
    documented_flags = {cells[0].split()[0] for cells in parse_table_rows(OPTIONS_PAGE)}
    assert field_names
    assert set(map(format_flag, field_names)) - documented_flags == set()


def test_patch_table_matches_registry():
    _, *rows = parse_table_rows(PATCHES_PAGE.partition("\n## ")[0])
    documented_versions = {summary: versions for summary, versions, _ in rows}
    assert documented_versions == {patch.summary: patch.affected_versions for patch in PATCHES}

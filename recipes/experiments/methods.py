"""The fairseq-train flags of the methods and schedules that the IWSLT and Tatoeba tables share."""

from shlex import split

from fairseq_advreg_tools.processes import get_flag_value
from recipes.runner.schema import TableOptions

ADVT = split("--criterion adv_ce")
VAT = split("--criterion vat_kl")
VAT_ADVT = [*VAT, "--vat-with-advt"]
# Controls: the method's passes without its adversarial direction.
ADVT_EPSILON_0 = ADVT + split("--adv-epsilon 0")
VAT_EPSILON_0 = VAT + split("--adv-epsilon 0")
VAT_RANDOM = VAT + split("--vat-iterations 0")
R_DROP = ADVT_EPSILON_0 + split("--adv-kl-weight 1")
SATO_EPSILON = split("--adv-norm sentence --adv-epsilon 1")

DEFAULT_ENCODER = "FacebookAI/xlm-roberta-base"
ENCODER_OPTION = {"--encoder": f"the pretrained encoder, by name or directory (default: {DEFAULT_ENCODER})"}


def get_paper_flags(options: TableOptions, flags: list[str]) -> list[str]:
    """Return `flags` with --paper, and no flags without it."""
    return flags if options.uses_paper_settings else []


def get_max_update(options: TableOptions, default: int | str) -> str:
    """Return the user's --max-update, or else `default`, or 2 at --size tiny."""
    return get_flag_value(
        options.train_flags, "--max-update", "2" if options.size == "tiny" else str(default)
    )


def get_linear_decay_flags(options: TableOptions, default_update_count: int | str) -> list[str]:
    """Return the flags that replace a script's schedule with one whose learning rate ends at 0."""
    max_update = get_max_update(options, default_update_count)
    flags = split("--lr-scheduler polynomial_decay --max-epoch 0")
    return [*flags, "--max-update", max_update, "--total-num-update", max_update]

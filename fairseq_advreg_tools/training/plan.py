"""Selection of the model, the method and the schedule for an amount of data, a device and a time limit."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

from fairseq_advreg_tools.fileio import read_lines
from fairseq_advreg_tools.processes import get_flag_value

_MAX_SMALL_MODEL_TOKENS = 150_000
# The recipes' schedules, from 2,400 updates for 20,000 tokens upward, follow the root of the token count.
_UPDATES_PER_ROOT_TOKEN, _MAX_UPDATE_COUNT = 17, 100_000
_MAX_WARMUP_UPDATES = 1000
# With fewer epochs than this, a model underfits, and regularization only slows it.
_MIN_OVERFITTING_EPOCHS = 25
_BATCH_FILL_FRACTION = 0.85
# Validation, whose greedy decoding costs about this many training passes, gets a tenth of the time.
_VALIDATION_COST, _VALIDATION_TIME_FRACTION = 3, 0.1
_MIN_VALIDATION_COUNT, _MAX_VALIDATION_COUNT = 2, 10
_UPDATES_PER_SAVE = 200
_MAX_EXTENSION_FACTOR = 2


class Method(Enum):
    """The criterion flags, and the time of an update relative to plain training."""

    PLAIN = "--criterion adv_ce --adv-weight 0", 1.0
    SIMCUT = "--criterion vat_kl --adv-epsilon 0 --adv-cutoff 0.05 --adv-weight 3 --vat-gradient both", 1.9
    VAT = "--criterion vat_kl", 2.6

    def __init__(self, flags: str, cost: float) -> None:
        self.flags, self.cost = flags, cost


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The settings of one run. The token counts are those of the longer side."""

    preset_name: str
    method: Method
    update_count: int
    train_token_count: int
    valid_token_count: int
    has_joint_dictionary: bool
    pretrained_encoder: str | None
    unlabeled_path: Path | None

    def format_flags(self, user_flags: Sequence[str] = ()) -> list[str]:
        """Return the flags of fairseq-train, followed by `user_flags`, without the data and other paths.

        If `user_flags` select another architecture, criterion, optimizer or scheduler, the flags that belong
        to the plan's are omitted.
        """
        preset, update_count = read_preset(self.preset_name), str(self.update_count)
        warmup_count = str(min(_MAX_WARMUP_UPDATES, self.update_count // 12))
        schedule = ["--warmup-updates", warmup_count, "--total-num-update", update_count]
        components = (
            self._format_architecture(preset),
            self.method.flags.split(),
            ["--optimizer", "adam", "--adam-betas", "(0.9, 0.98)"],
            ["--lr-scheduler", "polynomial_decay", *schedule],
        )
        selections = ["--arch" if flag == "-a" else flag for flag in user_flags]
        flags = [
            flag
            for component in components
            if get_flag_value(selections, component[0], component[1]) == component[1]
            for flag in component
        ]
        interval = math.ceil(self.update_count / self.validation_count)
        flags += shlex.split(
            f"--dropout {self._choose_dropout(preset)} --label-smoothing {preset['label_smoothing']} "
            f"--weight-decay {preset['weight_decay']} --lr {preset['lr']} --max-update {update_count} "
            f"--max-tokens {preset['max_tokens']} --max-tokens-valid 4096 "
            "--eval-bleu --eval-bleu-remove-bpe --eval-tokenized-bleu "
            """--eval-bleu-args '{"beam": 1, "max_len_a": 1.5, "max_len_b": 10}' """
            "--best-checkpoint-metric bleu --maximize-best-checkpoint-metric "
            f"--validate-interval {_MAX_UPDATE_COUNT * _MAX_EXTENSION_FACTOR} "
            f"--validate-interval-updates {interval} --save-interval-updates {interval} "
            f"--save-interval {math.ceil(_UPDATES_PER_SAVE / self._updates_per_epoch)} "
            "--keep-interval-updates 1 --no-epoch-checkpoints "
            "--distributed-world-size 1 --num-workers 0 --log-format json --log-interval 10"
        )
        if self.unlabeled_path:
            flags += ["--vat-unlabeled", str(self.unlabeled_path)]
        return [*flags, *user_flags]

    def _format_architecture(self, preset: dict[str, str]) -> list[str]:
        flags = ["--arch", "transformer"]
        if self.pretrained_encoder:
            flags = ["--arch", "pretrained_transformer", "--lac-pretrained-encoder", self.pretrained_encoder]
        for side in ("encoder", "decoder"):
            for name in ("layers", "embed_dim", "ffn_embed_dim", "attention_heads"):
                flags += [f"--{side}-{name.replace('_', '-')}", preset[name]]
        sharing = "all-embeddings" if self.has_joint_dictionary else "decoder-input-output-embed"
        return [*flags, f"--share-{sharing}"]

    @property
    def epoch_count(self) -> float:
        return self.update_count / self._updates_per_epoch

    @property
    def validation_count(self) -> int:
        count = int(_VALIDATION_TIME_FRACTION * self.update_count / self._updates_per_validation)
        return min(max(count, _MIN_VALIDATION_COUNT), _MAX_VALIDATION_COUNT)

    def fit_to_time(self, seconds: float, seconds_per_update: float) -> "Plan":
        """Return a plan whose training and validation take `seconds`, given this plan's update time."""
        plan = self._fit_update_count(seconds / seconds_per_update)
        if plan.epoch_count < _MIN_OVERFITTING_EPOCHS and not self.unlabeled_path:
            plain_plan = replace(self, method=Method.PLAIN)
            return plain_plan._fit_update_count(seconds / seconds_per_update * self.method.cost)
        return plan

    def _fit_update_count(self, affordable_count: float) -> "Plan":
        validation_cost = max(
            _VALIDATION_TIME_FRACTION * affordable_count, _MIN_VALIDATION_COUNT * self._updates_per_validation
        )
        count = min(int(affordable_count - validation_cost), _MAX_EXTENSION_FACTOR * self.update_count)
        return replace(self, update_count=count)

    @property
    def _tokens_per_update(self) -> float:
        return _BATCH_FILL_FRACTION * int(read_preset(self.preset_name)["max_tokens"])

    @property
    def _updates_per_epoch(self) -> int:
        return math.ceil(self.train_token_count / self._tokens_per_update)

    @property
    def _updates_per_validation(self) -> float:
        return _VALIDATION_COST * self.valid_token_count / self._tokens_per_update / self.method.cost

    def _choose_dropout(self, preset: dict[str, str]) -> float:
        dropout = float(preset["dropout"])
        if self.epoch_count < _MIN_OVERFITTING_EPOCHS or self.pretrained_encoder:
            return min(dropout, 0.1)
        # SimCut's cutoff replaces some of the dropout.
        return 0.2 if self.method is Method.SIMCUT else max(dropout, 0.2)


def choose_plan(
    *,
    train_token_count: int,
    valid_token_count: int,
    has_joint_dictionary: bool,
    has_gpu: bool,
    pretrained_encoder: str | None,
    unlabeled_path: Path | None,
) -> Plan:
    """Return the default plan. docs/results.md has the comparisons behind these choices."""
    is_small = train_token_count <= _MAX_SMALL_MODEL_TOKENS
    if unlabeled_path:
        method = Method.SIMCUT
    else:
        # VAT gains at equal updates but not at equal time, which matters less on a GPU.
        method = Method.VAT if has_gpu and not pretrained_encoder else Method.PLAIN
    update_count = _UPDATES_PER_ROOT_TOKEN * math.sqrt(train_token_count)
    return Plan(
        preset_name="pretrained" if pretrained_encoder else "small" if is_small else "medium",
        method=method,
        update_count=min(_MAX_UPDATE_COUNT, 100 * max(1, round(update_count / 100))),
        train_token_count=train_token_count,
        valid_token_count=valid_token_count,
        has_joint_dictionary=has_joint_dictionary,
        pretrained_encoder=pretrained_encoder,
        unlabeled_path=unlabeled_path,
    )


def read_preset(name: str) -> dict[str, str]:
    """Return the `NAME=VALUE` lines of a model's settings, which the recipes' shell scripts also read."""
    lines = read_lines(Path(__file__).with_name("presets") / f"{name}.env")
    return dict(line.split("=") for line in lines if not line.startswith("#"))

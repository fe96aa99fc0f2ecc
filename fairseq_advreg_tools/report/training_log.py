"""Training time and validation curves parsed from the output of fairseq-train, across resumes.

Time is computed from the log's timestamps, because fairseq's meters are unsuitable: `wall` restarts or
stops on a resume, and `train_wall` is rounded to a second in every epoch.
"""

import json
import math
import re
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from fairseq_advreg_tools.errors import DataError

_CURVE_KEYS = ("bleu", "chrf3", "nll_loss", "wasserstein")

_LOG_LINE = re.compile(
    r"(?P<time>\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)"
    r"(?: \| INFO \| (?P<logger>\S+) \| |,\d+\]\[(?P<hydra_logger>\S+)\]\[INFO\] - )(?P<message>.*)"
)
_START_MESSAGE = re.compile(
    r"No existing checkpoint found|Loaded checkpoint .* @ (?P<updates>\d+) updates\)$"
)
_SAVING_MESSAGE = re.compile(r"Preparing to save checkpoint for epoch \d+ @ (?P<updates>\d+) updates")
_VALIDATION_MESSAGE = re.compile(r'begin validation on "(?P<subset>.*)" subset')


@dataclass
class TrainingLog:
    """Training seconds and validation results by update count. `seconds` is empty without the run's start."""

    seconds: dict[int, float] = field(default_factory=dict)
    validations: dict[int, dict[str, float]] = field(default_factory=dict)

    @property
    def total_seconds(self) -> float | None:
        return self.seconds[max(self.seconds)] if any(self.seconds) else None

    @property
    def curve(self) -> list[dict[str, float]]:
        return [
            {"updates": updates, **values, **({"seconds": self.seconds[updates]} if self.seconds else {})}
            for updates, values in sorted(self.validations.items())
        ]


def read_training_log(path: Path) -> TrainingLog:
    """Parse a log in the json, simple, tqdm or hydra format. A missing file gives an empty log."""
    parser = _LogParser()
    if path.is_file():
        # Other programs write to the same stream, and a kill can truncate a multibyte character.
        with path.open(encoding="utf-8-sig", errors="replace") as lines:
            for line_number, line in enumerate(lines, 1):
                if line_number == 1 and "\0" in line:
                    raise DataError(f"{path} is not UTF-8 text; save the file as UTF-8")
                if match := _LOG_LINE.search(line.rstrip()):
                    timestamp = datetime.fromisoformat(match["time"]).timestamp()
                    parser.parse_line(timestamp, match["logger"] or match["hydra_logger"], match["message"])
    return parser.log


class _LogParser:
    """Accumulates training time, excluding startup, validation and checkpoint saving."""

    def __init__(self) -> None:
        self.log = TrainingLog()
        self._elapsed_seconds = 0.0
        self._running_since: float | None = None
        self._primary_subset: str | None = None

    def parse_line(self, timestamp: float, logger_name: str, message: str) -> None:
        if self._running_since is not None:
            self._elapsed_seconds += max(0, timestamp - self._running_since)
            self._running_since = timestamp

        if start := _START_MESSAGE.match(message):
            self._rewind_to_checkpoint(int(start["updates"] or 0))
        elif message.startswith(("Start iterating over samples", "Saved checkpoint")):
            self._running_since = timestamp
        elif validating := _VALIDATION_MESSAGE.match(message):
            self._primary_subset = self._primary_subset or validating["subset"]
            self._running_since = None
        elif saving := _SAVING_MESSAGE.match(message):
            self._record_elapsed_time(int(saving["updates"]))
            self._running_since = None
        elif "num_updates" in (statistics := _parse_statistics(logger_name, message)):
            updates = int(statistics["num_updates"])
            self._record_elapsed_time(updates)
            if logger_name == self._primary_subset:
                self.log.validations[updates] = {
                    key: statistics[key] for key in _CURVE_KEYS if key in statistics
                }
            self._running_since = None if logger_name == "train" else timestamp

    def _record_elapsed_time(self, updates: int) -> None:
        if self.log.seconds:
            self.log.seconds.setdefault(updates, self._elapsed_seconds)

    def _rewind_to_checkpoint(self, updates: int) -> None:
        """Discard everything after the checkpoint that training resumes from, because it is repeated."""
        seconds = self.log.seconds | {0: 0.0}
        self.log = TrainingLog(
            {update: value for update, value in seconds.items() if update <= updates and updates in seconds},
            {update: values for update, values in self.log.validations.items() if update <= updates},
        )
        self._elapsed_seconds, self._running_since = seconds.get(updates, 0.0), None


def _parse_statistics(logger_name: str, message: str) -> dict[str, float]:
    """Return the finite values in a json, simple or tqdm progress line, or {} if it is truncated."""
    try:
        if message.startswith("{"):
            fields = {
                key.removeprefix(f"{logger_name}_"): value for key, value in json.loads(message).items()
            }
        else:
            fields = dict(re.findall(r" \| (\w+) (\S+)(?= \||$)", message))
    except ValueError:
        return {}
    return {
        key: float(fields[key]) for key in ("num_updates", *_CURVE_KEYS) if _is_finite_number(fields.get(key))
    }


def _is_finite_number(value: object) -> bool:
    try:
        return math.isfinite(float(str(value)))
    except ValueError:
        return False

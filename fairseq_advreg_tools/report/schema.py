"""The scores of a report, and their file `scores.json`. Field names are stored, and no sentence is."""

import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, StrictInt, StrictStr, WrapValidator

from fairseq_advreg_tools.errors import DataError
from fairseq_advreg_tools.fileio import write_json
from fairseq_advreg_tools.validation import make_key_validator, read_json_object, validate_json

FORMAT_VERSION = 1
METRIC_NAMES = {"bleu": "BLEU", "chrf": "chrF", "tokenized_bleu": "Tok. BLEU", "chrf3": "chrF3"}


def _validate_without_conversion(value: float, validate: Callable[[float], float]) -> float:
    """Keep an int as an int, so that a file that is read and written again has the same bytes."""
    validate(value)
    return value


_Number = Annotated[
    float, Field(strict=True, allow_inf_nan=False), WrapValidator(_validate_without_conversion)
]


@dataclass(frozen=True)
class RunScores:
    """The results of one seed.

    Attributes:
        seed: None if the run directory does not specify it.
        scores: The keys of `METRIC_NAMES` and, if measured, `seconds` and noisy scores such as `bleu_typos`.
        curve: One point per validation, with `updates` and the logged values.
    """

    seed: StrictInt | None
    scores: Annotated[dict[str, _Number], AfterValidator(make_key_validator(*METRIC_NAMES))]
    curve: list[Annotated[dict[str, _Number], AfterValidator(make_key_validator("updates"))]]


@dataclass(frozen=True)
class SystemScores:
    """The results of all seeds of one system, and its p-values against the baseline by metric."""

    name: StrictStr
    runs: Annotated[list[RunScores], Field(min_length=1)]
    p_values: dict[str, _Number]

    def get_values(self, key: str) -> list[float]:
        """Return the score `key` of each seed, or [] if any seed lacks it, so no mean omits a run."""
        return [run.scores[key] for run in self.runs] if all(key in run.scores for run in self.runs) else []

    def compute_mean(self, key: str) -> float | None:
        """Return the mean over seeds, or None if any seed lacks `key`."""
        return statistics.fmean(values) if (values := self.get_values(key)) else None

    def compute_standard_deviation(self, key: str) -> float | None:
        """Return the sample standard deviation over seeds, or None for fewer than two values."""
        return statistics.stdev(values) if len(values := self.get_values(key)) > 1 else None


@dataclass(frozen=True)
class Comparison:
    """The systems that translated one test set. `rows[0]` is the baseline, and `sentences` is a count."""

    corpus: StrictStr
    split: StrictStr
    sentences: StrictInt
    rows: Annotated[list[SystemScores], Field(min_length=1)]
    signatures: dict[str, StrictStr]

    @property
    def name(self) -> str:
        return f"{self.corpus} {self.split}"

    @property
    def baseline(self) -> SystemScores:
        return self.rows[0]

    def compute_gain(self, system: SystemScores) -> float:
        """Return the mean BLEU of `system` minus that of the baseline."""
        return statistics.fmean(system.get_values("bleu")) - statistics.fmean(
            self.baseline.get_values("bleu")
        )


@dataclass(frozen=True)
class ScoresFile:
    """The contents of `scores.json`."""

    format_version: int
    comparisons: list[Comparison]


def write_scores(comparisons: list[Comparison], path: Path) -> None:
    """Write a `scores.json` atomically."""
    write_json(path, asdict(ScoresFile(FORMAT_VERSION, comparisons)), indent=1)


def read_scores(path: Path) -> list[Comparison]:
    """Read a `scores.json`. Raise DataError if it is invalid or has another format version."""
    contents = read_json_object(path)
    if contents.get("format_version") != FORMAT_VERSION or not contents.get("comparisons"):
        raise DataError(f"{path} is not a scores.json of format version {FORMAT_VERSION}")
    return validate_json(ScoresFile, contents, path).comparisons

"""Runs fairseq-train, and reads its progress from its JSON log."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fairseq_advreg_tools.errors import TrainingError
from fairseq_advreg_tools.processes import describe_failure, get_child_options, get_flag_value
from fairseq_advreg_tools.text.normalization import escape_unprintable

PROGRAM = "fairseq-train"
_RECORD = re.compile(r"\| (?P<tag>train_inner|train|valid) \| (?P<json>\{.*\})$")
_CHECKPOINT_MESSAGE = re.compile(r"Loaded checkpoint .* @ (?P<updates>\d+) updates\)$")
_CALIBRATION_UPDATE_COUNT = 40

Record = dict[str, Any]


def run_training(command: Sequence[str], log_path: Path) -> None:
    """Run `command` with a progress bar, or with a line per validation if stderr is not a terminal."""
    update_count = int(get_flag_value(command, "--max-update"))
    with tqdm(
        total=update_count,
        unit=" updates",
        disable=False,
        mininterval=0.5,
        smoothing=0,
        file=_open_bar_stream(),
    ) as bar:
        for tag, record in _iterate_records(command, log_path):
            completed_count = int(record["num_updates"])
            if tag == "resume":
                bar.initial = bar.last_print_n = bar.n = completed_count
            bar.update(completed_count - bar.n)
            if tag == "valid" and "bleu" in record:
                bar.set_postfix_str(f"valid BLEU {float(record['bleu']):.1f}")
                if not sys.stderr.isatty():
                    print(str(bar), file=sys.stderr, flush=True)


def measure_update_time(command: Sequence[str], log_path: Path) -> tuple[float, float]:
    """Run the start of `command` without saving. Return the seconds before training, and per update."""
    flags = ["--max-update", str(_CALIBRATION_UPDATE_COUNT), "--no-save", "--disable-validation"]
    flags += ["--save-dir", str(log_path.parent), "--log-interval", "10", "--log-format", "json"]
    start = time.monotonic()
    points = [
        (time.monotonic(), int(record["num_updates"]))
        for tag, record in _iterate_records([*command, *flags], log_path)
        if tag == "train_inner"
    ]
    if len(points) < 2:
        raise TrainingError(f"{PROGRAM} stopped before its speed could be measured: omit --max-minutes")
    (first_time, first_count), (last_time, last_count) = points[0], points[-1]
    seconds_per_update = (last_time - first_time) / (last_count - first_count)
    return first_time - start - first_count * seconds_per_update, seconds_per_update


def _open_bar_stream() -> Any:
    return sys.stderr if sys.stderr.isatty() else Path(os.devnull).open("w", encoding="utf-8")


def _iterate_records(command: Sequence[str], log_path: Path) -> Iterator[tuple[str, Record]]:
    """Append the output of `command` to `log_path`, and yield its statistics. Warnings are also printed."""
    # The environment need not be activated.
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    with (
        log_path.open("ab", buffering=0) as log,
        subprocess.Popen(
            command,
            executable=shutil.which(PROGRAM, path=search_path),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            **get_child_options(),
        ) as process,
    ):
        for encoded_line in process.stdout or ():
            log.write(encoded_line)
            line = encoded_line.decode(errors="replace").rstrip()
            if match := _RECORD.search(line):
                values = json.loads(match["json"])
                yield (
                    match["tag"],
                    {key.removeprefix(f"{match['tag']}_"): value for key, value in values.items()},
                )
            elif match := _CHECKPOINT_MESSAGE.search(line):
                yield "resume", {"num_updates": match["updates"]}
            elif " | WARNING | " in line:
                tqdm.write(f"{PROGRAM}: {escape_unprintable(line.split(' | ', 3)[-1]):.300}", file=sys.stderr)
    if process.returncode:
        raise TrainingError(describe_failure(PROGRAM, process.returncode, log_path))

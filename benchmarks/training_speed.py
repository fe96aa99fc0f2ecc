"""Time plain fairseq, the textbook versions and the plugin through fairseq-train, and print a table.

Every row of a suite trains on the same batches, in a process of its own. Run it on an idle machine.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from fairseq.criterions import CRITERION_REGISTRY

from benchmarks.running import QUICK_TRAINING, print_header, print_row
from benchmarks.suites import R_DROP, SUITES, Row, Suite
from benchmarks.timed_train import READY_LINE
from fairseq_advreg.ops.cpu_features import emulates_bf16

HERE = Path(__file__).resolve().parent
FALLBACK_MESSAGES = ("using the general step instead", "without CUDA graphs")


@dataclass(frozen=True)
class Measurement:
    tokens_per_second: float
    update_seconds: float
    warm_up_seconds: float
    peak_bytes: int


class TimedRun:
    """One `timed_train.py` process."""

    def __init__(self, data: Path, suite: Suite, flags: list[str], save_directory: str) -> None:
        self.command = [
            *(sys.executable, str(HERE / "timed_train.py")),
            *(str(int(value)) for value in (suite.warm_up, suite.updates, suite.repeats_batches)),
            *(
                str(data / "bin"),
                "--user-dir",
                str(HERE / "textbook"),
                "--save-dir",
                save_directory,
                "--no-save",
            ),
            *shlex.split(f"{QUICK_TRAINING} {suite.flags}"),
            *flags,
        ]
        self.process = subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.output = ""

    def wait_for_warm_up(self) -> None:
        for line in self.process.stdout or ():
            self.output += line
            if line.rstrip().endswith(READY_LINE):
                return

    def measure(self) -> Measurement:
        self.output += self.process.communicate("\n")[0]
        _, separator, result = self.output.rpartition('{"tokens_per_second"')
        if not separator or any(message in self.output for message in FALLBACK_MESSAGES):
            sys.exit(
                f"{shlex.join(self.command)} failed, or fell back to a slower step:\n{self.output[-3000:]}"
            )
        return Measurement(**json.JSONDecoder().raw_decode(separator + result)[0])


def measure_all(
    data: Path, suite: Suite, flag_sets: list[list[str]], parallel_count: int
) -> list[Measurement]:
    """Start and warm up `parallel_count` runs at a time, and time each while the others wait."""
    measurements = []
    for start in range(0, len(flag_sets), parallel_count):
        with tempfile.TemporaryDirectory() as save_directory, ThreadPoolExecutor(parallel_count) as readers:
            runs = [
                TimedRun(data, suite, flags, save_directory)
                for flags in flag_sets[start : start + parallel_count]
            ]
            try:
                list(readers.map(TimedRun.wait_for_warm_up, runs))
                measurements += [run.measure() for run in runs]
            finally:
                for run in runs:
                    run.process.kill()
    return measurements


def can_run(row: Row, extra_flags: list[str]) -> bool:
    on_gpu = torch.cuda.is_available() and "--cpu" not in extra_flags
    if "bf16" in row.flags and emulates_bf16() and not on_gpu:
        return False
    return R_DROP not in row.flags or shlex.split(R_DROP)[-1] in CRITERION_REGISTRY


def print_suite(name: str, data: Path, args: argparse.Namespace, extra_flags: list[str]) -> None:
    suite = SUITES[name]
    warm_up = suite.warm_up if args.warm_up is None else args.warm_up
    suite = replace(suite, updates=args.updates or suite.updates, warm_up=warm_up)
    rows = [row for row in suite.rows if can_run(row, extra_flags)]
    distinct = list(dict.fromkeys(flags for row in rows for flags in (row.flags, row.textbook) if flags))
    flag_sets = [[*shlex.split(flags), *extra_flags] for flags in distinct]
    measurements = dict(zip(distinct, measure_all(data, suite, flag_sets, args.parallel), strict=True))

    plain, title = measurements[rows[0].flags], f"{name}, {data.name}"
    for row in rows:
        own, textbook = measurements[row.flags], measurements.get(row.textbook or "")
        print_row(
            title,
            row.name,
            f"{own.tokens_per_second:,.0f}",
            f"{own.tokens_per_second / plain.tokens_per_second:.2f}x",
            f"{own.tokens_per_second / textbook.tokens_per_second:.2f}x" if textbook else "",
            f"{own.peak_bytes / 1e9:.2f}",
            f"{own.peak_bytes / plain.peak_bytes:.2f}x",
            f"{1000 * own.update_seconds:,.1f}",
            f"{own.warm_up_seconds:.0f}",
        )
        title = ""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to fairseq-train.", allow_abbrev=False
    )
    for name in SUITES:
        parser.add_argument(
            f"--{name}", type=Path, nargs="+", default=[], metavar="DATA", help="directories from `prepare`"
        )
    parser.add_argument("--updates", type=int, help="timed updates (default: by suite)")
    parser.add_argument("--warm-up", type=int, help="untimed updates first (default: by suite)")
    parser.add_argument("--parallel", type=int, default=1, help="runs that warm up together (default: 1)")
    args, extra_flags = parser.parse_known_args()
    cases = [(name, data) for name in SUITES for data in getattr(args, name.replace("-", "_"))]
    if not cases:
        parser.error("name a suite and its data, as in --transformer data/iwslt")

    print_header(
        *("Model, data", "Training", "Target tokens a second", "Speed / plain", "Speed / textbook"),
        *("Peak GB", "Memory / plain", "Update (ms)", "Warm-up (s)"),
    )
    for name, data in cases:
        print_suite(name, data, args, extra_flags)


if __name__ == "__main__":
    main()

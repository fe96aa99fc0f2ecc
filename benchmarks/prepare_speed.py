"""Time `fairseq-advreg prepare text` at several corpus sizes, and print a table. Run it on an idle machine.

A corpus that is too small is extended by splicing halves of its sentences. Every fifth splice joins two
words into one, so that the vocabulary keeps growing, as that of real text does.
Flags after the three arguments go to `prepare`.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import chain, count, islice
from pathlib import Path

HELD_OUT_SIZE = 1000
NEW_WORD_INTERVAL = 5


def generate_spliced_lines(lines: list[str]) -> Iterator[str]:
    rng = random.Random(1)  # The same on both sides, so that they stay aligned.
    for index in count():
        first, second = (rng.choice(lines).split() for _ in range(2))
        halves = " ".join(first[: len(first) // 2]), " ".join(second[len(second) // 2 :])
        yield (" " if index % NEW_WORD_INTERVAL else "").join(halves)


def write_corpus(sides: dict[str, list[str]], pair_count: int, directory: Path) -> None:
    """Write the splits line by line, because a child process inherits its parent's peak memory."""
    for language, lines in sides.items():
        text = chain(lines, generate_spliced_lines(lines))
        for name, line_count in {"valid": HELD_OUT_SIZE, "test": HELD_OUT_SIZE, "train": pair_count}.items():
            with (directory / f"{name}.{language}").open("w", encoding="utf-8") as file:
                file.writelines(f"{line}\n" for line in islice(text, line_count))


def measure_prepare(flags: list[str]) -> str:
    command = [sys.executable, "-m", "fairseq_advreg_tools", "prepare", "text", *flags]
    discard_stdout = [(os.POSIX_SPAWN_OPEN, sys.stdout.fileno(), os.devnull, os.O_WRONLY, 0)]
    start_time = time.perf_counter()
    _, status, usage = os.wait4(
        os.posix_spawn(sys.executable, command, os.environ, file_actions=discard_stdout), 0
    )
    if status:
        sys.exit("prepare failed")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds = time.perf_counter() - start_time
    return f"{seconds:.1f} | {usage.ru_utime + usage.ru_stime:.1f} | {peak_bytes / 1e9:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("prefix", help="prefix of two parallel files, PREFIX.SOURCE and PREFIX.TARGET")
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--pairs", type=int, nargs="+", default=[20_000, 200_000])
    args, flags = parser.parse_known_args()
    sides = {
        language: Path(f"{args.prefix}.{language}").read_text(encoding="utf-8").removesuffix("\n").split("\n")
        for language in (args.source, args.target)
    }
    flags += ["--source-lang", args.source, "--target-lang", args.target]

    print("| Training pairs | Seconds | CPU seconds | Peak GB |\n| --- | --- | --- | --- |", flush=True)
    for pair_count in args.pairs:
        with tempfile.TemporaryDirectory() as directory:
            write_corpus(sides, pair_count, Path(directory))
            paths = [f"--{name}={directory}/{name}" for name in ("train", "valid", "test", "out")]
            print(f"| {pair_count:,} | {measure_prepare(flags + paths)} |", flush=True)


if __name__ == "__main__":
    main()

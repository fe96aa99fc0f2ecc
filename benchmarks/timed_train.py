"""Run `fairseq-train` and time whole updates, including data loading and logging.

usage: timed_train.py WARM_UP_COUNT UPDATE_COUNT REPEATS_BATCHES FAIRSEQ_ARGUMENTS...

After the warm-up it prints READY_LINE and waits for a line on standard input, so that several runs can start
in parallel and be timed in turn. It ends by printing the measurements as JSON.
"""

import json
import resource
import sys
import time
from typing import Any

import torch
from fairseq.trainer import Trainer
from fairseq_cli import train

READY_LINE = "warm-up finished"


class UpdateTimer:
    def __init__(self, warm_up_count: int, update_count: int, repeats_batches: bool) -> None:
        self.warm_up_count, self.update_count = warm_up_count, update_count
        self.repeats_batches = repeats_batches
        self.batches: list[list[dict[str, Any]]] = []
        self.token_count = self.peak_reserved_bytes = 0
        self.start_time = self.warm_up_seconds = 0.0

    def begin_update(self, samples: list[dict[str, Any]], uses_cuda: bool) -> list[dict[str, Any]]:
        """Return the micro-batches to train on. Exit after the last timed update."""
        index = len(self.batches)
        if index in (0, self.warm_up_count, self.warm_up_count + self.update_count):
            if uses_cuda:
                torch.cuda.synchronize()
            seconds = time.perf_counter() - self.start_time
            if index == self.warm_up_count:
                self.warm_up_seconds, self.token_count = seconds if index else 0, 0
                print(READY_LINE, flush=True)
                sys.stdin.readline()
            elif index:
                self.print_measurements(seconds)
                sys.exit()
            self.start_time = time.perf_counter()
        if self.repeats_batches and index >= self.warm_up_count > 0:
            samples = self.batches[index % self.warm_up_count]
        self.batches.append(samples)
        self.token_count += sum(sample["ntokens"] for sample in samples)
        return [dict(sample) for sample in samples]  # R-Drop replaces the entries by doubled ones

    def print_measurements(self, seconds: float) -> None:
        resident_size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        measurements = {
            "tokens_per_second": self.token_count / seconds,
            "update_seconds": seconds / self.update_count,
            "warm_up_seconds": self.warm_up_seconds,
            "peak_bytes": self.peak_reserved_bytes
            or resident_size * (1 if sys.platform == "darwin" else 1024),
        }
        print(json.dumps(measurements), flush=True)


def main() -> None:
    warm_up_count, update_count, repeats_batches = map(int, sys.argv[1:4])
    del sys.argv[1:4]
    timer = UpdateTimer(warm_up_count, update_count, bool(repeats_batches))
    original_step, original_reset = Trainer.train_step, torch.cuda.reset_peak_memory_stats

    def train_step(trainer: Trainer, samples: list[dict[str, Any]], *retry: Any) -> Any:
        # After an overflow under --amp, the trainer retries from inside the update that is being timed.
        return original_step(trainer, samples if retry else timer.begin_update(samples, trainer.cuda), *retry)

    def record_peak() -> None:
        if len(timer.batches) <= warm_up_count + 1 or not repeats_batches:
            timer.peak_reserved_bytes = max(timer.peak_reserved_bytes, torch.cuda.max_memory_reserved())
        original_reset()

    # The trainer resets the GPU's peak after every update.
    Trainer.train_step, torch.cuda.reset_peak_memory_stats = train_step, record_peak  # type: ignore[assignment]
    train.cli_main()


if __name__ == "__main__":
    main()

"""Beam search with CTranslate2, which needs neither torch nor fairseq."""

import os
from pathlib import Path

import ctranslate2

from fairseq_advreg_tools.errors import CheckpointError
from fairseq_advreg_tools.translation.engine import Batch, Engine, Tokens

# A worker per core is faster than a thread per core, but each worker keeps its own buffers.
_MAX_WORKER_COUNT = 16


class CTranslate2Engine(Engine):
    """Translates several batches at a time, each on one core. `quantize` converts the weights to int8."""

    def __init__(self, directory: Path, quantize: bool) -> None:
        has_int8 = "int8" in ctranslate2.get_supported_compute_types("cpu")
        compute_type = "int8" if quantize and has_int8 else "float32"
        worker_count = min(_MAX_WORKER_COUNT, count_threads())
        try:
            self.translator = ctranslate2.Translator(
                str(directory), compute_type=compute_type, inter_threads=worker_count, intra_threads=1
            )
        except (RuntimeError, ValueError, MemoryError) as error:
            raise CheckpointError(f"cannot load {directory}: {error}") from error

    def translate_batches(self, batches: list[Batch], beam_size: int) -> list[Tokens]:
        futures = [
            future
            for batch in batches
            for future in self.translator.translate_batch(
                batch.sources,
                beam_size=beam_size,
                max_input_length=0,
                max_decoding_length=batch.max_target_length,
                asynchronous=True,
            )
        ]
        return [future.result().hypotheses[0] for future in futures]


def count_threads() -> int:
    """Return OMP_NUM_THREADS, which torch also obeys, or else the number of usable cores."""
    if (text := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(text):
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

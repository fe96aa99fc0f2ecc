"""Make `fairseq-interactive --tokenizer prepared` print one translation for each input line."""

import functools
import inspect
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from fairseq.distributed import utils as distributed_utils
from omegaconf import DictConfig

from fairseq_advreg.errors import InvalidConfigError
from fairseq_advreg.patches.distributed import disable_spawn_without_gpu
from fairseq_advreg.patches.registry import create_wrapper_patch
from fairseq_advreg.utils import override_attribute
from fairseq_advreg_tools.text.segments import is_blank, split_into_segments

logger = logging.getLogger(__name__)

SPECIAL_TOKEN_COUNT = 2  # </s>, and mBART's language tag

Hypothesis = dict[str, Any]


def _call_main(original: Callable, cfg: DictConfig, main: Callable, **kwargs: Any) -> Any:
    """Patch the command while it runs. Importing its module to patch it would configure logging."""
    disable_spawn_without_gpu(cfg)
    command: Any = inspect.getmodule(main)  # fairseq_cli.interactive, or __main__ under `python -m`
    is_interactive = hasattr(command, "buffered_read") and hasattr(command, "make_batches")
    if not (is_interactive and getattr(cfg.tokenizer, "_name", None) == "prepared"):
        return original(cfg, main, **kwargs)
    with (
        override_attribute(command, "buffered_read", read_buffers),
        override_attribute(command, "make_batches", functools.partial(_make_batches, command.make_batches)),
    ):
        return original(cfg, main, **kwargs)


def read_buffers(input_path: str, buffer_size: int) -> Iterator[list[str]]:
    """Yield lists of at most `buffer_size` lines. Only a line feed ends a line; fairseq also splits at CR."""
    lines: list[str] = []
    with nullcontext(sys.stdin.buffer) if input_path == "-" else Path(input_path).open("rb") as file:
        for line_number, line in enumerate(file, 1):
            try:
                lines.append(line.decode("utf-8").strip())
            except UnicodeDecodeError as error:
                if lines:
                    yield lines
                raise InvalidConfigError(
                    f"line {line_number} of --input {input_path} is not UTF-8"
                ) from error
            if len(lines) >= buffer_size:
                yield lines
                lines = []
    if lines:
        yield lines


def _make_batches(
    original: Callable, lines: list[str], cfg: DictConfig, task: Any, max_positions: Any, encode: Callable
) -> Iterator[Any]:
    """Batch the lines that fit the model as `original` does, and each blank or over-long line on its own."""
    encode = functools.cache(encode)
    source_positions = max_positions[0] if isinstance(max_positions, tuple) else max_positions
    limit = min(source_positions or sys.maxsize, cfg.dataset.max_tokens or sys.maxsize)
    max_length = max(1, limit - SPECIAL_TOKEN_COUNT)
    sources = [line.partition("\t")[0] if cfg.generation.constraints else line for line in lines]
    tokens: list[list[str]] = [[] if is_blank(source) else encode(source).split() for source in sources]

    regular_indices = [index for index in range(len(lines)) if 0 < len(tokens[index]) <= max_length]
    if regular_indices:
        for batch in original([lines[index] for index in regular_indices], cfg, task, max_positions, encode):
            yield batch._replace(ids=torch.tensor(regular_indices)[batch.ids])

    for index in sorted(set(range(len(lines))) - set(regular_indices)):
        segments = [" ".join(segment) for segment in split_into_segments(tokens[index], max_length)]
        if segments:
            logger.warning(
                "a line has %d tokens, above the limit of %d; translating it in %d segments%s",
                *(len(tokens[index]), max_length, len(segments)),
                ", without its constraints" if cfg.generation.constraints else "",
            )
        batches = list(original(segments or [""], cfg, task, max_positions, str))
        source = task.source_dictionary.encode_line(" ".join(tokens[index]), add_if_not_exist=False).long()
        constraints = batches[0].constraints
        translate = functools.partial(
            _translate_segments, task.inference_step, batches if segments else [], cfg.generation.nbest
        )
        # The command translates each batch before it requests the next one.
        with override_attribute(task, "inference_step", translate):
            yield batches[0]._replace(
                ids=torch.tensor([index]),
                src_tokens=source[None],
                src_lengths=torch.tensor([len(source)]),
                constraints=None if constraints is None else constraints[:1],
            )


def _translate_segments(
    inference_step: Callable,
    batches: list[Any],
    hypothesis_count: int,
    generator: Any,
    models: Any,
    sample: dict[str, Any],
    constraints: Any = None,
) -> list[list[Hypothesis]]:
    """Return the result of `inference_step` for the one line in `sample`, from its segments' `batches`."""
    device = sample["net_input"]["src_tokens"].device
    results: dict[int, tuple[int, list[Hypothesis]]] = {}
    for batch in batches:
        inputs = {"src_tokens": batch.src_tokens.to(device), "src_lengths": batch.src_lengths.to(device)}
        constraints = None if batch.constraints is None else batch.constraints.to(device)
        beams = inference_step(generator, models, {"net_input": inputs}, constraints=constraints)
        source_lengths = (batch.src_lengths - 1).tolist()
        results.update(zip(batch.ids.tolist(), zip(source_lengths, beams, strict=True), strict=True))
    ordered = [results[index] for index in sorted(results)]
    rank_count = min([hypothesis_count, *(len(beams) for _, beams in ordered)])
    return [
        [_join_hypotheses([(length, beams[rank]) for length, beams in ordered]) for rank in range(rank_count)]
    ]


def _join_hypotheses(segments: list[tuple[int, Hypothesis]]) -> Hypothesis:
    """Concatenate (source length, hypothesis) pairs, without the token that ends each hypothesis."""
    tokens: list[int] = []
    scores: list[float] = []
    alignment, source_offset = [], 0
    for source_length, hypothesis in segments:
        if isinstance(links := hypothesis["alignment"], list):
            alignment += [(source + source_offset, target + len(tokens)) for source, target in links]
        tokens += hypothesis["tokens"][:-1].tolist()
        scores += hypothesis["positional_scores"][:-1].tolist()
        source_offset += source_length
    return {
        "tokens": torch.tensor(tokens, dtype=torch.long),
        "positional_scores": torch.tensor(scores),
        "score": sum(scores) / max(1, len(scores)),
        "alignment": alignment,
    }


PATCHES = (
    create_wrapper_patch(
        "Print one translation for each input line under --tokenizer prepared",
        "all",
        (distributed_utils, "call_main", _call_main),
    ),
)

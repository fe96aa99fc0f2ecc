"""Temporary attributes, and averages for fairseq's meters."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fairseq.logging import metrics

LoggingOutput = dict[str, Any]


@contextmanager
def override_attribute(owner: object, attribute: str, value: object) -> Iterator[None]:
    """Set an attribute of the instance or module `owner` for the duration of the context."""
    attributes = vars(owner)
    previous = {attribute: attributes[attribute]} if attribute in attributes else {}
    attributes[attribute] = value
    try:
        yield
    finally:
        del attributes[attribute]
        attributes.update(previous)


def log_mean(
    logging_outputs: list[LoggingOutput], key: str, denominator_key: str, digits: int, divisor: float = 1
) -> None:
    """Log sum(`key`) / sum(`denominator_key`) / `divisor`, if any batch has `key`."""
    if sums := [output[key] for output in logging_outputs if key in output]:
        count = sum(output.get(denominator_key, 0) for output in logging_outputs)
        metrics.log_scalar(key, sum(sums) / count / divisor, count, round=digits)

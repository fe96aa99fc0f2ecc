"""The interface between `Translator` and a decoder."""

from dataclasses import dataclass
from typing import Protocol

Tokens = list[str]


@dataclass(frozen=True)
class Batch:
    """Source sentences in subwords, and the maximum length of their translations."""

    sources: list[Tokens]
    max_target_length: int


class Engine(Protocol):
    """Beam search with one model."""

    def translate_batches(self, batches: list[Batch], beam_size: int) -> list[Tokens]:
        """Return the best hypothesis for each source of each batch, in order, without special symbols."""

"""Source noise: typos, dropped words and swapped words, determined by the sentence, rate and seed."""

import random
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import regex

# Matches words only, so that punctuation and Moses's entities, such as &quot;, are never changed or moved.
_WORD = regex.compile(r"&#?\w+;(*SKIP)(*FAIL)|(\w+(?:['’.,-]\w+)*)")
_GRAPHEME = regex.compile(r"\X")
_LOWERCASE_OR_UNCASED_CATEGORIES = ("Ll", "Lo")

Item = TypeVar("Item")


@dataclass(frozen=True)
class NoiseConfig:
    """`rate` is the probability of corrupting each word."""

    rate: float
    seed: int

    @property
    def signature(self) -> str:
        return f"rate:{self.rate:g}|seed:{self.seed}"


def add_noise(sentence: str, noise_type: str, config: NoiseConfig) -> str:
    """Return a raw `sentence` corrupted by `noise_type`, a key of `NOISE_TYPES`."""
    parts = _WORD.split(sentence)
    words = parts[1::2]
    NOISE_TYPES[noise_type](words, config.rate, random.Random(f"{config.seed} {noise_type} {sentence}"))
    parts[1::2] = words
    return " ".join("".join(parts).split())


def _add_typos(words: list[str], rate: float, rng: random.Random) -> None:
    # Replacement letters come from the same sentence, so they are in its script.
    alphabet = sorted(
        {
            letter
            for letter in "".join(words)
            if unicodedata.category(letter) in _LOWERCASE_OR_UNCASED_CATEGORIES
        }
    )
    for index, word in enumerate(words):
        if rng.random() < rate and any(map(str.isalpha, word)):
            words[index] = _make_typo(_GRAPHEME.findall(word), alphabet, rng)


def _make_typo(graphemes: list[str], alphabet: list[str], rng: random.Random) -> str:
    """Duplicate, delete or replace one letter, or transpose it with the next."""
    letter_indices = [index for index, grapheme in enumerate(graphemes) if grapheme[0].isalpha()]
    index = _choose_item(letter_indices or [0], rng)
    letter, next_letter = graphemes[index], "".join(graphemes[index + 1 : index + 2])
    replacement = _choose_item([other for other in alphabet if other != letter] or [letter], rng)
    prefix, suffix = "".join(graphemes[:index]), "".join(graphemes[index + 2 :])
    edits = [letter * 2 + next_letter, next_letter, replacement + next_letter, next_letter + letter]
    candidates = [prefix + edit + suffix for edit in edits]
    return _choose_item([word for word in candidates if word not in ("", "".join(graphemes))], rng)


def _drop_words(words: list[str], rate: float, rng: random.Random) -> None:
    dropped_indices = [index for index in range(len(words)) if rng.random() < rate]
    if dropped_indices and len(dropped_indices) == len(words):
        dropped_indices.remove(_choose_item(dropped_indices, rng))
    for index in dropped_indices:
        words[index] = ""


def _swap_words(words: list[str], rate: float, rng: random.Random) -> None:
    index = 0
    while index < len(words) - 1:
        if rng.random() < rate:
            words[index], words[index + 1] = words[index + 1], words[index]
            index += 1
        index += 1


def _choose_item(items: list[Item], rng: random.Random) -> Item:
    # Unlike choice(), random() is guaranteed to return the same sequence in every Python version.
    return items[int(rng.random() * len(items))]


# The keys seed the random generator and are stored in scores.json.
NOISE_TYPES: dict[str, Callable[[list[str], float, random.Random], None]] = {
    "typos": _add_typos,
    "drops": _drop_words,
    "swaps": _swap_words,
}

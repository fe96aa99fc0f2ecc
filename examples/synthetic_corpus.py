"""Print a synthetic corpus in the manythings layout: English, a tab, and an invented language.

The invented language (code `qaa`, which ISO 639 reserves for private use) puts the verb last and adjectives
after their noun, and marks number, case, tense and negation with suffixes. Words follow Zipf's law, so some
are rare. Scores on this corpus show that training works; they say nothing about real translation.
"""

import argparse
import random
from typing import NamedTuple

NOUNS = """dog cat teacher friend doctor bird king farmer student girl boy horse baker singer driver sailor
painter rabbit soldier writer queen lion dancer pilot tiger hunter uncle nurse goat judge monkey tailor
duck poet spider guard camel miner parrot clerk"""
VERBS = """help call watch follow visit thank greet trust push answer paint warn pull kick join hunt doubt
protect respect remember attack question defend support"""
ADJECTIVES = (
    "old young small big happy tired quiet angry brave clever lazy rich poor shy proud calm kind wild"
)


class Phrase(NamedTuple):
    english: str
    invented: str


class Grammar:
    """Generates sentence pairs. `seed` determines both the lexicon and the sequence of pairs."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        english = f"{NOUNS} {VERBS} {ADJECTIVES}".split()
        syllables = [consonant + vowel for consonant in "bdgklmnprstvz" for vowel in "aeiou"]
        roots = self.random.sample(
            [first + second for first in syllables for second in syllables], len(english)
        )
        self.lexicon = dict(zip(english, roots, strict=True))

    def sample_word(self, words: str) -> Phrase:
        choices = words.split()
        (english,) = self.random.choices(choices, [1 / rank for rank in range(1, len(choices) + 1)])
        return Phrase(english, self.lexicon[english])

    def generate_noun_phrase(self, case: str) -> Phrase:
        noun = self.sample_word(NOUNS)
        number = self.random.choice([Phrase("", ""), Phrase("s", "r")])
        owner = self.random.choice([Phrase("the", ""), Phrase("my", "mi"), Phrase("your", "tu")])
        adjective = self.sample_word(ADJECTIVES) if self.random.random() < 0.4 else Phrase("", "")
        return Phrase(
            f"{owner.english} {adjective.english} {noun.english}{number.english}",
            f"{owner.invented} {noun.invented}{number.invented}{case} {adjective.invented}",
        )

    def generate_pair(self) -> Phrase:
        subject, verb, patient = (
            self.generate_noun_phrase(""),
            self.sample_word(VERBS),
            self.generate_noun_phrase("en"),
        )
        english_verb, suffix = self.random.choice(
            [
                ("{}ed", "di"),
                ("will {}", "sa"),
                ("can {}", "bel"),
                ("cannot {}", "belmo"),
                ("never {}ed", "dimo"),
            ]
        )
        english = f"{subject.english} {english_verb.format(verb.english)} {patient.english}."
        invented = f"{subject.invented} {patient.invented} {verb.invented}{suffix}."
        return Phrase(*(" ".join(text.split()).capitalize() for text in (english, invented)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=1600)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    grammar = Grammar(args.seed)
    for _ in range(args.pairs):
        print(*grammar.generate_pair(), sep="\t")


if __name__ == "__main__":
    main()

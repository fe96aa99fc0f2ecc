"""Parser for the output of `fairseq-generate` and `fairseq-interactive`."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from fairseq_advreg_tools.errors import DataError
from fairseq_advreg_tools.readers.text_file import InputFile
from fairseq_advreg_tools.text.normalization import normalize_text

UNKNOWN_TOKEN = "<unk>"

_LINE = re.compile(r"(?P<prefix>[STHA])-(?P<index>\d+)(?: (?P<fields>.*))?")


@dataclass(frozen=True)
class GeneratedSentence:
    """The tokens of one sentence's S-, T-, best H- and A- lines. A field is None if its line is absent."""

    source: list[str] | None
    reference: list[str] | None
    hypothesis: list[str] | None
    alignment: list[str] | None


def read_generate_output(path: Path) -> dict[int, GeneratedSentence]:
    """Return the sentences in `path` by dataset index, in ascending order. Log lines are ignored.

    Raises:
        DataError: The file is not UTF-8 text, has no sentences, or concatenates several runs.
    """
    lines_by_index: dict[int, dict[str, list[str]]] = defaultdict(dict)
    for line in InputFile(path).read().lines:
        if match := _LINE.fullmatch(normalize_text(line)):
            prefix, lines = match["prefix"], lines_by_index[int(match["index"])]
            if prefix == "S" and prefix in lines:
                raise DataError(
                    f"{path.name} has sentence {match['index']} twice: pass the output of one run"
                )
            fields = (match["fields"] or "").split()
            # An H- line starts with its score. With --nbest, the best hypothesis is printed first.
            lines.setdefault(prefix, fields[1:] if prefix == "H" else fields)
    if not lines_by_index:
        raise DataError(f"{path.name} has no translations: pass the output of fairseq without --quiet")
    return {
        index: GeneratedSentence(*map(lines.get, "STHA")) for index, lines in sorted(lines_by_index.items())
    }


def read_hypotheses(path: Path) -> list[str]:
    """Return the best hypothesis of each sentence in `path`, in dataset order."""
    sentences = read_generate_output(path).values()
    return [" ".join(sentence.hypothesis) for sentence in sentences if sentence.hypothesis is not None]

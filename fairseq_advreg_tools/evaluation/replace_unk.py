"""Replacement of each `<unk>` in a hypothesis by its most attended source word (Jean et al., 2015)."""

import re
from pathlib import Path

from fairseq_advreg_tools.errors import DataError
from fairseq_advreg_tools.evaluation.generate_output import (
    UNKNOWN_TOKEN,
    GeneratedSentence,
    read_generate_output,
)
from fairseq_advreg_tools.readers.text_file import InputFile, read_normalized_lines
from fairseq_advreg_tools.readers.tsv import read_rows

_ALIGNMENT_LINK = re.compile(r"(?P<source>\d+)-(?P<target>\d+)")
_WORD_LEVEL_HINT = "replace-unk needs data prepared with --words and no --source-tokenizer"


def replace_unknown_words(
    output_path: Path, source_path: Path, lexicon_path: Path | None = None
) -> list[str]:
    """Return the best hypothesis for each source line, with every `<unk>` replaced.

    Args:
        output_path: The output of `fairseq-generate` or `fairseq-interactive` with `--print-alignment`.
        source_path: The tokenized text that was decoded.
        lexicon_path: Source words and their translations. A word that it lacks is copied.

    Raises:
        DataError: The files do not correspond, the alignment is missing, or the model uses subwords.
    """
    generated = read_generate_output(output_path)
    sources = [line.split() for line in read_normalized_lines(source_path)]
    vocabulary = {word for source in sources for word in source}
    lexicon = _read_lexicon(lexicon_path, vocabulary) if lexicon_path else {}
    while len(sources) > len(generated) and not sources[-1]:
        sources.pop()
    if len(generated) != len(sources):
        raise DataError(
            f"{output_path.name} has {len(generated)} sentences and {source_path.name} has {len(sources)}: "
            "pass the split that was decoded, and the complete output"
        )

    lines = []
    for index, source in enumerate(sources):
        try:
            source_name = f"line {index + 1} of {source_path.name}"
            hypothesis, alignment = _validate_sentence(generated.get(index), source, source_name)
            aligned_words = _get_aligned_words(alignment, source, len(hypothesis))
        except DataError as error:
            raise DataError(f"{output_path.name}, sentence {index}: {error}") from error
        for position, source_word in enumerate(aligned_words):
            if hypothesis[position] == UNKNOWN_TOKEN:
                hypothesis[position] = lexicon.get(source_word, source_word)
        lines.append(" ".join(hypothesis))
    return lines


def _read_lexicon(path: Path, source_vocabulary: set[str]) -> dict[str, str]:
    lexicon: dict[str, str] = {}
    for line_number, cells in read_rows(InputFile(path).read().lines):
        entry = cells[0].split() if len(cells) == 1 else cells
        if len(entry) != 2:
            raise DataError(
                f"{path.name}, line {line_number}: expected a word and its translation, separated by a tab"
            )
        lexicon.setdefault(*entry)
    if source_vocabulary.isdisjoint(lexicon) and not source_vocabulary.isdisjoint(lexicon.values()):
        raise DataError(f"{path.name} has source words only in its second column: swap the columns")
    return lexicon


def _validate_sentence(
    sentence: GeneratedSentence | None, source: list[str], source_name: str
) -> tuple[list[str], list[str]]:
    """Check that `sentence` is a word-level translation of `source`. Return its hypothesis and alignment."""
    if sentence is None or sentence.source is None or sentence.hypothesis is None:
        raise DataError("its S- or H- line is missing; pass the complete output")
    if sentence.alignment is None:
        raise DataError("no A- line; decode with --print-alignment")
    if any(token.endswith("@@") for token in sentence.source + sentence.hypothesis):
        raise DataError(f"it is segmented into subwords; {_WORD_LEVEL_HINT}")
    if len(sentence.source) != len(source) or any(
        token not in (word, UNKNOWN_TOKEN) for token, word in zip(sentence.source, source, strict=True)
    ):
        raise DataError(
            f"its S- line is not {source_name}, so a different file was decoded, "
            f"or the model read subwords; {_WORD_LEVEL_HINT}"
        )
    return list(sentence.hypothesis), sentence.alignment


def _get_aligned_words(alignment: list[str], source: list[str], hypothesis_length: int) -> list[str]:
    """Return the source word that is aligned to each hypothesis token.

    fairseq prints one SOURCE-TARGET link per target token, with 0-based indices that skip padding and </s>.
    """
    if not source:
        return []
    links = [match for link in alignment if (match := _ALIGNMENT_LINK.fullmatch(link))]
    if len(links) != len(alignment):
        raise DataError("not a hard alignment; decode with --print-alignment hard")
    source_indices, target_indices = ([int(link[side]) for link in links] for side in ("source", "target"))
    if target_indices != list(range(hypothesis_length)) or max(source_indices, default=0) >= len(source):
        raise DataError(
            "the alignment indices do not match the tokens, as after --remove-bpe or a generated <s>; "
            + _WORD_LEVEL_HINT
        )
    return [source[index] for index in source_indices]

"""Views of a `fairseq-preprocess` directory as a prepared dataset."""

import logging
import re
from dataclasses import asdict
from pathlib import Path

from fairseq.data import data_utils

from fairseq_advreg_tools.dataset import PrepareConfig, PreparedDataset
from fairseq_advreg_tools.errors import DataError
from fairseq_advreg_tools.fileio import write_lines
from fairseq_advreg_tools.preparation.binarizer import load_dictionary

logger = logging.getLogger(__name__)

_INDEX_FILE_NAME = re.compile(r"(?P<split>[^.]+)\.(?P<source>[^.-]+)-(?P<target>[^.-]+)\.(?P=target)\.idx")
# The binary files do not record an unknown word, so no hypothesis may match it.
_UNKNOWN_IN_REFERENCE = "\ue001"


def find_splits(binary_directory: Path) -> tuple[tuple[str, str], list[str]]:
    """Return the only language pair, and the splits that have a target. Otherwise raise DataError."""
    names = sorted(path.name for path in binary_directory.glob("*.idx"))
    matches = list(filter(None, map(_INDEX_FILE_NAME.fullmatch, names)))
    directions = {(match["source"], match["target"]) for match in matches}
    if len(directions) != 1:
        raise DataError(
            f"{binary_directory} has binarized files for {len(directions)} language pairs, expected one"
        )
    return directions.pop(), [match["split"] for match in matches]


def extract_references(binary_directory: Path, output_directory: Path) -> None:
    """Write the held-out splits, with subwords joined, as a dataset of tokenized text without `bin`."""
    codes, splits = find_splits(binary_directory)
    dataset, sentence_counts = PreparedDataset(output_directory), {}
    for code in codes:
        dictionary = load_dictionary(binary_directory / f"dict.{code}.txt")
        is_sentencepiece = sum(symbol.startswith("▁") for symbol in dictionary.symbols) > len(dictionary) / 10
        for split in (split for split in splits if not split.startswith("train")):
            prefix = binary_directory / f"{split}.{'-'.join(codes)}.{code}"
            if (sentences := data_utils.load_indexed_dataset(str(prefix), dictionary)) is None:
                raise DataError(f"{prefix}.bin is missing")
            marker = "sentencepiece" if is_sentencepiece else "@@ "
            lines = [
                dictionary.string(sentences[index], marker, unk_string=_UNKNOWN_IN_REFERENCE)
                for index in range(len(sentences))
            ]
            for path in (dataset.get_raw_path(split, code), dataset.get_text_path(split, code)):
                path.parent.mkdir(parents=True, exist_ok=True)
                write_lines(path, lines)
            sentence_counts[split] = len(lines)
            if code == codes[1] and (unknown_count := "".join(lines).count(_UNKNOWN_IN_REFERENCE)):
                logger.warning(
                    "The %s references in %s have %d unknown tokens, which no translation can match; "
                    "use --reference with the original text for exact scores",
                    *(split, binary_directory, unknown_count),
                )
    if not sentence_counts:
        raise DataError(f"{binary_directory} has no valid or test split")
    write_stock_manifest(dataset, make_stock_config(codes), sentence_counts)


def make_stock_config(
    codes: tuple[str, str], tokenizer: str = "none", case: str = "keep", has_bpe_codes: bool = False
) -> PrepareConfig:
    """Return the config of text that was processed by other tools. By default it changes no text."""
    return PrepareConfig(
        source_lang=codes[0],
        target_lang=codes[1],
        tokenizer=tokenizer,
        case=case,
        max_length=0,
        words=not has_bpe_codes,
    )


def write_stock_manifest(
    dataset: PreparedDataset, config: PrepareConfig, sentence_counts: dict[str, int]
) -> None:
    """Write the manifest of a dataset that `prepare` did not build."""
    dataset.write_manifest(
        corpus="data-bin",
        settings=asdict(config),
        sentences_sha256="",
        kept=sentence_counts,
        capitalized=dict.fromkeys(config.language_codes, False),
    )

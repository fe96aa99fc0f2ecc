"""Read the file of --vat-unlabeled, and encode it as the task's training sources are encoded."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from fairseq import utils
from fairseq.data import data_utils
from fairseq.tasks.translation import TranslationTask

from fairseq_advreg.errors import InvalidConfigError
from fairseq_advreg_tools.dataset import PreparedDataset
from fairseq_advreg_tools.errors import AdvregError
from fairseq_advreg_tools.pipeline import Pipeline
from fairseq_advreg_tools.readers.text_file import read_normalized_lines
from fairseq_advreg_tools.text.byte_fallback import FALLBACK_DIGITS

logger = logging.getLogger(__name__)

MAX_UNKNOWN_FRACTION = 0.3
TOKEN_DTYPE = np.int32


def load_unlabeled_sentences(path: Path, task: TranslationTask, max_length: int) -> list[np.ndarray]:
    """Return the token indices, EOS included, of each distinct usable sentence in `path`.

    Sentences of any split of the data other than a training split are dropped, and so are those longer than
    `max_length` tokens. The log gives the counts.
    """
    if not path.is_file():
        raise InvalidConfigError(f"--vat-unlabeled {path}: no such file")
    data_directory, dictionary = Path(utils.split_paths(task.cfg.data)[0]), task.source_dictionary
    held_out, sentences, drop_counts = set(_list_held_out(data_directory, task)), {}, Counter[str]()
    try:
        encode = _create_encoder(data_directory, task)
        for line in filter(None, read_normalized_lines(path)):
            tokens = np.array([*map(dictionary.index, encode(line).split()), dictionary.eos()], TOKEN_DTYPE)
            if (key := tokens.tobytes()) in held_out:
                drop_counts["in a valid or test set"] += 1
            elif len(tokens) > max_length:
                drop_counts[f"longer than {max_length} tokens"] += 1
            elif key in sentences:
                drop_counts["duplicates"] += 1
            else:
                sentences[key] = tokens
    except (AdvregError, OSError) as error:
        raise InvalidConfigError(f"--vat-unlabeled {path}: {error}") from error

    drops = "".join(f"; dropped {count:,} {reason}" for reason, count in drop_counts.items())
    if not sentences:
        raise InvalidConfigError(f"--vat-unlabeled {path} has no usable sentence{drops}")
    all_tokens = np.concatenate(list(sentences.values()))
    # The reversible tokenizer writes an unknown character as bytes instead of <unk>.
    byte_indices = [index for index, symbol in enumerate(dictionary.symbols) if symbol[:1] in FALLBACK_DIGITS]
    unknown_count = np.isin(all_tokens, [dictionary.unk(), *byte_indices]).sum()
    if (fraction := unknown_count / (len(all_tokens) - len(sentences))) > MAX_UNKNOWN_FRACTION:
        raise InvalidConfigError(
            f"--vat-unlabeled {path}: {fraction:.0%} of its tokens are not in the source dictionary. "
            f"It must be in {task.cfg.source_lang}, and, for data that `prepare` did not write, "
            "preprocessed like the training set"
        )
    logger.info("--vat-unlabeled %s: kept %s sentences%s", path, f"{len(sentences):,}", drops)
    return list(sentences.values())


def _create_encoder(data_directory: Path, task: TranslationTask) -> Callable[[str], str]:
    """Return the pipeline of `fairseq-advreg prepare`, or the identity for data from another tool."""
    prepared_directory = data_directory.resolve().parent
    if not PreparedDataset(prepared_directory).manifest_path.is_file():
        return str
    return Pipeline(prepared_directory, task.cfg.source_lang, task.cfg.target_lang).encode


def _list_held_out(data_directory: Path, task: TranslationTask) -> Iterable[bytes]:
    for index_path in data_directory.glob(f"*.*-*.{task.cfg.source_lang}.idx"):
        if not index_path.name.startswith("train"):
            dataset = data_utils.load_indexed_dataset(str(index_path.with_suffix("")), task.source_dictionary)
            yield from (dataset[index].numpy().astype(TOKEN_DTYPE).tobytes() for index in range(len(dataset)))

"""Learns the truecasing models, BPE codes and dictionaries from train, and writes every split with them."""

from collections import Counter
from itertools import chain
from typing import Any

from fairseq_advreg_tools.dataset import PrepareConfig, PreparedDataset
from fairseq_advreg_tools.fileio import iterate_lines, read_lines, write_lines
from fairseq_advreg_tools.pipeline import LanguageProcessor
from fairseq_advreg_tools.preparation.binarizer import (
    binarize_sentences,
    build_dictionary,
    build_pretrained_dictionary,
    load_dictionary,
)
from fairseq_advreg_tools.preparation.pairs import PairList, Splits
from fairseq_advreg_tools.readers.disk_list import DiskBackedList
from fairseq_advreg_tools.text.bpe import get_bpe_segmenter, learn_bpe_codes
from fairseq_advreg_tools.text.byte_fallback import FALLBACK_DIGITS
from fairseq_advreg_tools.text.casing import is_mostly_capitalized, learn_truecasing_model
from fairseq_advreg_tools.text.pretrained_tokenizer import SourceTokenizer


def learn_models(
    dataset: PreparedDataset,
    train_pairs: PairList,
    config: PrepareConfig,
    source_tokenizer: SourceTokenizer | None,
) -> None:
    """Write the models and dictionaries of `dataset`. `source_tokenizer` replaces those of the source."""
    word_counts: dict[str, Counter[str]] = {}
    for side, code in enumerate(config.language_codes):
        processor = LanguageProcessor(dataset, config, code)
        sentences = DiskBackedList(pair[side].tokenized for pair in train_pairs)
        if config.case != "keep":
            model_lines = learn_truecasing_model(sentences, processor.language)
            write_lines(dataset.get_truecasing_model_path(code), model_lines)
        if source_tokenizer and processor.uses_pretrained_tokenizer:
            source_tokenizer.save(dataset.source_tokenizer_directory)
            build_pretrained_dictionary(source_tokenizer.symbols).save(str(dataset.get_dictionary_path(code)))
        else:
            cased_sentences = map(processor.apply_casing, sentences)
            word_counts[code] = Counter(chain.from_iterable(map(str.split, cased_sentences)))

    if config.words:
        max_sizes = {config.source_lang: config.source_vocab, config.target_lang: config.target_vocab}
        dictionaries = {
            code: build_dictionary(counts, max_sizes[code]) for code, counts in word_counts.items()
        }
    else:
        joint_word_counts: Counter[str] = sum(word_counts.values(), Counter())
        bpe_codes = learn_bpe_codes(joint_word_counts, config.bpe_merges)
        write_lines(dataset.bpe_codes_path, bpe_codes)
        if config.is_reversible:
            joint_word_counts.update(dict.fromkeys(FALLBACK_DIGITS, 0))
        subword_counts = get_bpe_segmenter(*bpe_codes).count_subwords(joint_word_counts)
        dictionaries = dict.fromkeys(word_counts, build_dictionary(subword_counts))
    for code, dictionary in dictionaries.items():
        dictionary.save(str(dataset.get_dictionary_path(code)))


def write_splits(dataset: PreparedDataset, splits: Splits, config: PrepareConfig) -> dict[str, Any]:
    """Write `raw/`, `text/` and `bin/` with the models in `dataset`. Return the resulting manifest fields."""
    merge_count = None if config.words else len(read_lines(dataset.bpe_codes_path)) - 1
    fields: dict[str, Any] = {"bpe_merges": merge_count, "capitalized": {}, "dictionary": {}, "binarized": {}}
    for side, code in enumerate(config.language_codes):
        processor = LanguageProcessor(dataset, config, code)
        dictionary = load_dictionary(dataset.get_dictionary_path(code))
        fields["capitalized"][code] = is_mostly_capitalized(pair[side].tokenized for pair in splits["train"])
        fields["dictionary"][code] = len(dictionary)
        for split, pairs in splits.items():
            raw_path, text_path = dataset.get_raw_path(split, code), dataset.get_text_path(split, code)
            for path in (raw_path, text_path):
                path.parent.mkdir(exist_ok=True)
            write_lines(raw_path, (pair[side].raw for pair in pairs))
            write_lines(text_path, (processor.apply_casing(pair[side].tokenized) for pair in pairs))
            lines = iterate_lines(raw_path if processor.uses_pretrained_tokenizer else text_path)
            prefix = dataset.get_binary_prefix(split, config.language_codes, code)
            counts = binarize_sentences(map(processor.segment, lines), dictionary, prefix)
            fields["binarized"][f"{split}.{code}"] = counts
    return fields

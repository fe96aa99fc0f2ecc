"""Conversion between raw sentences and the tokens of a prepared dataset."""

from functools import cached_property, partial
from pathlib import Path

from fairseq_advreg_tools.dataset import PrepareConfig, PreparedDataset
from fairseq_advreg_tools.errors import DataError
from fairseq_advreg_tools.fileio import read_lines
from fairseq_advreg_tools.text.bpe import get_bpe_segmenter, join_subwords
from fairseq_advreg_tools.text.byte_fallback import ByteFallback, unescape_bytes
from fairseq_advreg_tools.text.casing import (
    ReversibleTruecaser,
    Truecaser,
    capitalize,
    is_mostly_capitalized,
    learn_truecasing_model,
    lowercase,
)
from fairseq_advreg_tools.text.languages import get_language
from fairseq_advreg_tools.text.normalization import normalize_text
from fairseq_advreg_tools.text.pretrained_tokenizer import SourceTokenizer
from fairseq_advreg_tools.text.tokenization import TextTransform, make_detokenizer, make_tokenizer


class Pipeline:
    """Applies and inverts the preprocessing of a prepared dataset. `side` is "source" or "target".

    Args:
        data_dir: The directory that `fairseq-advreg prepare` wrote.
        source_lang: Pass the dataset's target language to reverse the direction.
        target_lang: Pass the dataset's source language to reverse the direction.
    """

    def __init__(
        self, data_dir: Path, source_lang: str | None = None, target_lang: str | None = None
    ) -> None:
        self.dataset = PreparedDataset(data_dir)
        self.config = self.dataset.get_config_for_direction(source_lang, target_lang)
        self._processors = {
            side: LanguageProcessor(self.dataset, self.config, code)
            for side, code in zip(("source", "target"), self.config.language_codes, strict=True)
        }

    def encode(self, sentence: str, side: str = "source") -> str:
        """Convert a raw sentence to the space-separated tokens that the model reads."""
        if self._processors[side].uses_pretrained_tokenizer:
            return self.split_subwords(normalize_text(sentence), side)
        return self.split_subwords(self.tokenize(sentence, side), side)

    def tokenize(self, sentence: str, side: str = "source") -> str:
        """Convert a raw sentence to the form of `text/`: tokenized and cased, but not segmented."""
        processor = self._processors[side]
        return processor.apply_casing(processor.tokenize(normalize_text(sentence)))

    def split_subwords(self, tokenized: str, side: str = "source") -> str:
        """Segment the output of `tokenize` into subwords."""
        return self._processors[side].segment(tokenized)

    def get_processor(self, side: str) -> "LanguageProcessor":
        """Return the individual transforms of `side`."""
        return self._processors[side]

    def decode(self, tokens: str) -> str:
        """Convert a hypothesis, with or without subword markers, to a recased and detokenized sentence."""
        processor = self._processors["target"]
        text = join_subwords(tokens)
        if self.config.is_reversible:
            text = unescape_bytes(text)
            if self.config.case == "true":
                return processor.detokenize(processor.recase(text))
        if self.config.case == "lower":
            text = processor.recase(text)
        if self.config.case != "keep" and processor.is_capitalized:
            text = capitalize(text, processor.language)
        return processor.detokenize(text)


class LanguageProcessor:
    """The text transforms of one language. Each loads its model from `dataset` on first use."""

    def __init__(self, dataset: PreparedDataset, config: PrepareConfig, language_code: str) -> None:
        self._dataset, self._config, self._language_code = dataset, config, language_code
        self._truecasing_model_path = dataset.get_truecasing_model_path(language_code)
        self.language = get_language(language_code)
        # A pretrained tokenizer does its own splitting and casing, so it must receive raw text.
        self.uses_pretrained_tokenizer = bool(config.source_tokenizer) and language_code == config.source_lang

    @cached_property
    def tokenize(self) -> TextTransform:
        return make_tokenizer(self._config.tokenizer, self.language)

    @cached_property
    def detokenize(self) -> TextTransform:
        return make_detokenizer(self._config.tokenizer, self.language)

    @cached_property
    def apply_casing(self) -> TextTransform:
        if self._config.case == "true":
            return self._truecaser.truecase
        return partial(lowercase, language=self.language) if self._config.case == "lower" else str

    @cached_property
    def recase(self) -> TextTransform:
        return self._truecaser.recase

    @cached_property
    def segment(self) -> TextTransform:
        if self.uses_pretrained_tokenizer:
            return SourceTokenizer(str(self._dataset.source_tokenizer_directory)).segment
        if self._config.words:
            return str
        segment = get_bpe_segmenter(*read_lines(self._dataset.bpe_codes_path)).segment
        if not self._config.is_reversible:
            return segment
        entries = read_lines(self._dataset.get_dictionary_path(self._language_code))
        escape = ByteFallback(entry.rpartition(" ")[0] for entry in entries).escape
        return lambda text: segment(escape(text))

    @cached_property
    def is_capitalized(self) -> bool:
        """Whether most raw training sentences start with an uppercase letter."""
        if (capitalized := self._dataset.manifest.capitalized) is not None:
            return capitalized[self._language_code]
        return is_mostly_capitalized(self._cased_training_text)

    @cached_property
    def _cased_training_text(self) -> list[str]:
        """The fallback for a dataset that lacks a truecasing model or the manifest's `capitalized` field."""
        path = self._dataset.get_raw_path("train", self._language_code)
        if not path.is_file():
            raise DataError(
                f"{self._dataset.directory} has no casing information, and no raw/{path.name} to learn it "
                "from: prepare the corpus again into another --out"
            )
        return list(map(self.tokenize, read_lines(path)))

    @cached_property
    def _truecaser(self) -> Truecaser:
        is_reversible = self._config.is_reversible and self._config.case == "true"
        return (ReversibleTruecaser if is_reversible else Truecaser)(
            self.read_truecasing_model(), self.language
        )

    def read_truecasing_model(self) -> list[str]:
        """Return the lines of the truecasing model. If the dataset has none, learn it."""
        if self._truecasing_model_path.exists():
            return read_lines(self._truecasing_model_path)
        return list(learn_truecasing_model(self._cased_training_text, self.language))

"""Translation of raw text with a model directory."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import regex
import sentencex

from fairseq_advreg_tools.errors import ConfigurationError
from fairseq_advreg_tools.pipeline import Pipeline
from fairseq_advreg_tools.text.normalization import normalize_text
from fairseq_advreg_tools.text.segments import is_blank, split_into_segments
from fairseq_advreg_tools.translation.engine import Batch, Engine, Tokens
from fairseq_advreg_tools.translation.model_directory import ModelDirectory

DEFAULT_BEAM_SIZE = 5
_BUFFER_LINE_COUNT = 2048
_MAX_BATCH_TOKENS, _MAX_BATCH_SENTENCES = 512, 24
# A translation has at most this many subwords for each source subword, plus the offset.
_MAX_LENGTH_RATIO, _MAX_LENGTH_OFFSET = 2, 12
_ENDS_WITH_WIDE_PUNCTUATION = regex.compile(r"(?r)(?=\p{P})[\p{East_Asian_Width=W}\p{East_Asian_Width=F}]")
_ADDRESS = regex.compile(r"\b(https?://|www\.)[!-~]+|(?<![\w.+-])[\w.+-]++@[\w-]+\.[\w.-]+", regex.ASCII)

# Subwords to translate, or text without words to copy: a model would invent a sentence for that.
_Segment = tuple[str, ...] | str


class Translator:
    """Translates with a directory from `fairseq-advreg train` or `export`, on the CPU.

    Args:
        beam_size: 1 is greedy search.
        split_sentences: Translate each sentence of a line separately. An over-long line is always split.
        quantize: Run CTranslate2 in int8, which is faster and changes BLEU by about 0.1.
        user_directory: A `--user-dir` that registers the model's architecture, if it is your own.

    Raises:
        AdvregError: `model_directory` is not a model directory, or is incomplete.
    """

    def __init__(
        self,
        model_directory: str | os.PathLike[str],
        *,
        beam_size: int = DEFAULT_BEAM_SIZE,
        split_sentences: bool = True,
        quantize: bool = True,
        user_directory: Path | None = None,
    ) -> None:
        if beam_size < 1:
            raise ConfigurationError(f"beam_size must be at least 1, not {beam_size}")
        model = ModelDirectory(Path(model_directory))
        self._config, self._beam_size, self._splits_sentences = model.config, beam_size, split_sentences
        self.source_lang, self.target_lang = self._config.source_lang, self._config.target_lang
        model.dataset.verify_model_files()
        self._pipeline = Pipeline(model.directory, self.source_lang, self.target_lang)
        self._source_code = self._pipeline.config.languages[0].short_code
        self._engine = _load_engine(model, quantize, user_directory)

    def translate(self, text: str) -> str:
        """Return the translation of `text`, with one line for each of its lines."""
        return "\n".join(self.translate_lines(text.split("\n")))

    def translate_lines(self, lines: Iterable[str]) -> Iterator[str]:
        """Yield one translation for each of `lines`, in order. They are read in buffers of bounded size."""
        if isinstance(lines, str):
            raise TypeError("lines must be an iterable of strings; pass one string to translate()")
        iterator = iter(lines)
        while buffer := list(islice(iterator, _BUFFER_LINE_COUNT)):
            yield from self._translate_buffer(buffer)

    def _translate_buffer(self, lines: list[str]) -> Iterator[str]:
        segments_by_line = [list(self._iterate_segments(line)) for line in lines]
        # Long sentences come first, so that the workers finish at about the same time.
        unique_segments = dict.fromkeys(segment for segments in segments_by_line for segment in segments)
        sources = sorted(
            (segment for segment in unique_segments if isinstance(segment, tuple)), key=len, reverse=True
        )
        batches = list(self._iterate_batches(list(map(list, sources))))
        hypotheses = self._engine.translate_batches(batches, self._beam_size)
        sentences = (self._pipeline.decode(" ".join(tokens)) for tokens in hypotheses)
        translations: dict[_Segment, str] = {text: text for text in unique_segments if isinstance(text, str)}
        translations.update(zip(sources, sentences, strict=True))
        return (
            _join_sentences(translations[segment] for segment in segments) for segments in segments_by_line
        )

    def _iterate_segments(self, line: str) -> Iterator[_Segment]:
        """Yield the subwords of each sentence of `line`, or of each part of an over-long sentence."""
        line, max_length = (
            normalize_text(line.replace("\0", " ").replace("\N{SOFT HYPHEN}", "")),
            self._config.max_source_length,
        )
        for sentence in sentencex.segment(self._source_code, line) if self._splits_sentences else [line]:
            if is_blank(sentence):
                continue
            if not any(map(str.isalpha, _ADDRESS.sub("", sentence))):
                yield sentence.strip()
                continue
            tokens = self._pipeline.encode(sentence).split()
            if len(tokens) > max_length:
                yield from map(tuple, split_into_segments(tokens, max_length))
            elif tokens:
                yield tuple(tokens)

    def _iterate_batches(self, sources: list[Tokens]) -> Iterator[Batch]:
        """Divide `sources`, which are sorted by descending length."""
        start = 0
        while start < len(sources):
            length = len(sources[start])
            size = max(1, min(_MAX_BATCH_SENTENCES, _MAX_BATCH_TOKENS // length))
            max_length = min(self._config.max_target_length, _MAX_LENGTH_RATIO * length + _MAX_LENGTH_OFFSET)
            yield Batch(sources[start : start + size], max_length)
            start += size


def _load_engine(model: ModelDirectory, quantize: bool, user_directory: Path | None) -> Engine:
    """Import only the engine that is needed: fairseq and torch take seconds."""
    if model.config.has_ctranslate2:
        from fairseq_advreg_tools.translation.ctranslate2_engine import CTranslate2Engine

        return CTranslate2Engine(model.ctranslate2_directory, quantize)
    from fairseq_advreg_tools.translation.fairseq_engine import FairseqEngine

    return FairseqEngine(model, (model.config.source_lang, model.config.target_lang), user_directory)


def _join_sentences(sentences: Iterable[str]) -> str:
    """Chinese and Japanese put no space after their punctuation."""
    parts = (text if _ENDS_WITH_WIDE_PUNCTUATION.match(text) else f"{text} " for text in sentences)
    return normalize_text("".join(parts))

"""Writes a model directory from checkpoints and their data."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from fairseq_advreg_tools.dataset import PreparedDataset, find_prepared_directory
from fairseq_advreg_tools.errors import ConfigurationError, DataError
from fairseq_advreg_tools.fileio import commit_staged_path, stage_path, write_lines
from fairseq_advreg_tools.pipeline import Pipeline
from fairseq_advreg_tools.preparation import stock_data
from fairseq_advreg_tools.preparation.binarizer import load_dictionary
from fairseq_advreg_tools.readers.text_file import read_normalized_lines
from fairseq_advreg_tools.translation.averaging import average_checkpoints, get_languages
from fairseq_advreg_tools.translation.conversion import convert_model
from fairseq_advreg_tools.translation.fairseq_engine import FairseqEngine
from fairseq_advreg_tools.translation.model_directory import ModelConfig, ModelDirectory

logger = logging.getLogger(__name__)

# Position tables are longer, but models are rarely trained on longer sentences than this.
_MAX_SOURCE_LENGTH = 256
_MIN_MERGED_FRACTION = 0.95


@dataclass(frozen=True)
class StockPreprocessing:
    """What was done to the text of a stock data-bin before `fairseq-preprocess` read it."""

    tokenizer: str = "none"
    bpe_codes_path: Path | None = None


_NO_PREPROCESSING = StockPreprocessing()


def export_model(
    checkpoint_paths: Sequence[Path],
    data_directory: Path,
    output_directory: Path,
    *,
    preprocessing: StockPreprocessing = _NO_PREPROCESSING,
    user_directory: Path | None = None,
) -> None:
    """Create `output_directory` atomically, with the mean weights of `checkpoint_paths`.

    Args:
        data_directory: A prepared dataset, or a stock data-bin that `preprocessing` describes.
        user_directory: A `--user-dir` that registers the architecture.
    """
    prepared_directory = find_prepared_directory(data_directory)
    if prepared_directory and preprocessing != _NO_PREPROCESSING:
        raise ConfigurationError(
            f"{prepared_directory} records its preprocessing: omit --tokenizer and --bpe-codes"
        )
    if not (prepared_directory or any(data_directory.glob("dict.*.txt"))):
        raise DataError(f"--data {data_directory} has neither a manifest.json nor a dict.LANG.txt")
    with stage_path(output_directory) as temporary_directory:
        if output_directory.exists() and (output_directory.is_file() or any(output_directory.iterdir())):
            raise ConfigurationError(f"{output_directory} is not empty: choose another --out, or remove it")
        checkpoint, model = average_checkpoints(checkpoint_paths), ModelDirectory(temporary_directory)
        model.dataset.binary_directory.mkdir(parents=True)
        codes = get_languages(checkpoint)
        if prepared_directory:
            pipeline = Pipeline(prepared_directory, *(codes or ()))
            codes = pipeline.config.language_codes
            _copy_prepared_models(pipeline, model.dataset)
        else:
            codes = codes or stock_data.find_splits(data_directory)[0]
            _copy_stock_models(data_directory, codes, preprocessing, model.dataset)
        with model.checkpoint_path.open("wb") as file:
            torch.save(checkpoint, file)

        engine = FairseqEngine(model, codes, user_directory)
        if reason := convert_model(engine, model.ctranslate2_directory):
            logger.info("The model runs on fairseq's generator: %s", reason)
        max_source_length, max_target_length = engine.get_max_lengths()
        model.write_config(
            ModelConfig(
                source_lang=codes[0],
                target_lang=codes[1],
                max_source_length=min(max_source_length, _MAX_SOURCE_LENGTH),
                max_target_length=max_target_length,
                has_ctranslate2=reason is None,
            )
        )
        commit_staged_path(temporary_directory, output_directory)


def _copy_prepared_models(pipeline: Pipeline, output: PreparedDataset) -> None:
    """Copy the text models, and add those that the dataset would otherwise learn from its training text."""
    dataset, capitalized = pipeline.dataset, {}
    dataset.copy_model_files(output)
    for side, code in zip(("source", "target"), pipeline.config.language_codes, strict=True):
        processor = pipeline.get_processor(side)
        capitalized[code] = pipeline.config.case != "keep" and processor.is_capitalized
        if pipeline.config.case != "keep":
            write_lines(output.get_truecasing_model_path(code), processor.read_truecasing_model())
    fields = dataset.manifest.model_dump(include={"corpus", "settings", "sentences_sha256"})
    output.write_manifest(**fields, kept={}, capitalized=capitalized)


def _copy_stock_models(
    binary_directory: Path, codes: tuple[str, str], preprocessing: StockPreprocessing, output: PreparedDataset
) -> None:
    for code in codes:
        if not (path := binary_directory / f"dict.{code}.txt").is_file():
            raise DataError(f"the checkpoint translates {codes[0]} to {codes[1]}, but there is no {path}")
        shutil.copyfile(path, output.get_dictionary_path(code))
    source_symbols = load_dictionary(output.get_dictionary_path(codes[0])).symbols
    if preprocessing.bpe_codes_path:
        code_lines = _read_bpe_codes(preprocessing.bpe_codes_path)
        _check_bpe_codes(code_lines, source_symbols, preprocessing.bpe_codes_path)
        write_lines(output.bpe_codes_path, code_lines)
    elif any(symbol.endswith("@@") for symbol in source_symbols):
        raise ConfigurationError(
            f"the {codes[0]} dictionary has BPE subwords: pass their codes as --bpe-codes"
        )
    if preprocessing.tokenizer == "none":
        logger.info("The model takes and returns tokenized text; pass --tokenizer to change that")
    case = "keep" if any(map(str.isupper, "".join(source_symbols))) else "lower"
    for code in codes if case == "lower" else ():
        write_lines(output.get_truecasing_model_path(code), [])
    config = stock_data.make_stock_config(
        codes, preprocessing.tokenizer, case, bool(preprocessing.bpe_codes_path)
    )
    stock_data.write_stock_manifest(output, config, {})


def _read_bpe_codes(path: Path) -> list[str]:
    """Return the lines in subword-nmt's format. fastBPE's has no header, and a count after each merge."""
    lines = list(filter(None, read_normalized_lines(path)))
    header = [lines.pop(0)] if lines[0].startswith("#version") else []
    merges = [line.split() for line in lines]
    if {len(merge) for merge in merges} not in ({2}, {3}):
        raise DataError(f"--bpe-codes {path} is not a codes file of subword-nmt or fastBPE")
    if len(merges[0]) == 3:
        header = ["#version: 0.2"]
    return [*(header or ["#version: 0.1"]), *(" ".join(merge[:2]) for merge in merges)]


def _check_bpe_codes(code_lines: list[str], symbols: list[str], path: Path) -> None:
    """Raise DataError unless the merges form most of the dictionary's subwords of several characters."""
    merged_symbols = {line.replace(" ", "").removesuffix("</w>") for line in code_lines[1:]}
    subwords = [symbol.removesuffix("@@") for symbol in symbols if not symbol.startswith(("<", "madeupword"))]
    subwords = [subword for subword in subwords if len(subword) > 1]
    if (count := sum(subword in merged_symbols for subword in subwords)) < _MIN_MERGED_FRACTION * len(
        subwords
    ):
        raise DataError(
            f"--bpe-codes {path} forms only {count} of the source dictionary's {len(subwords)} subwords: "
            "pass the codes that were applied to the training text"
        )

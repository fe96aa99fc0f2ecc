"""The directory that `fairseq-advreg prepare` writes: its layout, its manifest and its config."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from fairseq_advreg_tools.errors import ConfigurationError, DataError
from fairseq_advreg_tools.fileio import compute_sha256, iterate_lines, write_json
from fairseq_advreg_tools.text.languages import Language, get_language_pair
from fairseq_advreg_tools.text.tokenization import REVERSIBLE_TOKENIZER
from fairseq_advreg_tools.validation import read_json_object, validate_json

FORMAT_VERSION = 1
MANIFEST_FILE_NAME = "manifest.json"
_MODEL_FILE_PREFIXES = ("truecase.", "bpe.codes", "bin/dict.", "source_tokenizer/")


@dataclass(frozen=True, kw_only=True)
class PrepareConfig:
    """The `prepare` flags that every corpus source shares. The field names are stored in the manifest."""

    source_lang: str
    target_lang: str
    tokenizer: str
    case: str
    max_length: int
    bpe_merges: int | None = None
    words: bool = False
    source_vocab: int | None = None
    target_vocab: int | None = None
    source_tokenizer: str | None = None

    def __post_init__(self) -> None:
        if self.source_lang.lower() == self.target_lang.lower():
            raise ConfigurationError(f"both sides are {self.source_lang}: pass another --target-lang")
        if self.source_tokenizer and self.source_vocab:
            raise ConfigurationError("--source-tokenizer defines the source vocabulary: omit --source-vocab")
        if not self.words and (self.source_vocab or self.target_vocab):
            raise ConfigurationError(
                "--source-vocab and --target-vocab need --words; for BPE, use --bpe-merges"
            )

    @property
    def is_reversible(self) -> bool:
        return self.tokenizer == REVERSIBLE_TOKENIZER

    @property
    def language_codes(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    @property
    def languages(self) -> tuple[Language, Language]:
        return get_language_pair(self.language_codes)


class InputSummary(BaseModel):
    """One input corpus. `pairs` includes the rows that its reader dropped."""

    sha256: dict[str, str]
    layout: str
    pairs: int


class Manifest(BaseModel):
    """The contents of `manifest.json`, in file order. Not every dataset has the fields with a default."""

    model_config = ConfigDict(strict=True)

    format_version: int
    corpus: str  # The `prepare` subcommand.
    settings: dict[str, Any]  # The source's own settings and the PrepareConfig.
    sentences_sha256: str
    release: int | None = None  # The IWSLT year.
    sets: dict[str, str] = {}  # Split to its original name, such as tst2013.
    inputs: dict[str, InputSummary] = {}
    dropped: dict[str, dict[str, int]] = {}  # Input to drop reason to pair count.
    kept: dict[str, int]  # Split to pair count.
    bpe_merges: int | None = None
    capitalized: dict[str, bool] | None = None  # Language code to whether sentences start in uppercase.
    dictionary: dict[str, int] = {}  # Language code to dictionary size.
    binarized: dict[str, dict[str, int]] = {}  # SPLIT.LANG to its counts of `tokens` and `unknown` tokens.
    outputs: dict[str, str]  # Relative path to SHA-256.


class PreparedDataset:
    """A directory written by `prepare`. The manifest is read on first use, so paths work before it exists."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.manifest_path = directory / MANIFEST_FILE_NAME
        self.binary_directory = directory / "bin"
        self.bpe_codes_path = directory / "bpe.codes"
        self.source_tokenizer_directory = directory / "source_tokenizer"

    @cached_property
    def manifest(self) -> Manifest:
        """The validated manifest. Raises DataError if it is missing, corrupt or of another version."""
        try:
            contents = read_json_object(self.manifest_path)
            version = contents["format_version"]
        except (FileNotFoundError, NotADirectoryError, DataError, KeyError) as error:
            raise DataError(f"{self.directory} has no {MANIFEST_FILE_NAME} from `prepare`") from error
        if version != FORMAT_VERSION:
            raise DataError(f"{self.directory} has format version {version}, expected {FORMAT_VERSION}")
        return validate_json(Manifest, contents, self.manifest_path)

    @cached_property
    def config(self) -> PrepareConfig:
        return validate_json(PrepareConfig, self.manifest.settings, self.manifest_path)

    def get_config_for_direction(self, source_lang: str | None, target_lang: str | None) -> PrepareConfig:
        """Return the config, reversed if the languages require it. None matches either language.

        Raises:
            ConfigurationError: The dataset has other languages, or cannot be reversed.
        """
        config = self.config
        if source_lang in (None, config.source_lang) and target_lang in (None, config.target_lang):
            return config
        if source_lang not in (None, config.target_lang) or target_lang not in (None, config.source_lang):
            raise ConfigurationError(
                f"{self.directory} was prepared for {' and '.join(config.language_codes)}: "
                "pass those two languages"
            )
        if config.source_tokenizer:
            raise ConfigurationError(
                f"{self.directory} was prepared with --source-tokenizer, so it cannot be reversed"
            )
        return replace(
            config,
            source_lang=config.target_lang,
            target_lang=config.source_lang,
            source_vocab=config.target_vocab,
            target_vocab=config.source_vocab,
        )

    def get_raw_path(self, split: str, language_code: str) -> Path:
        """Return the file of normalized but untokenized sentences."""
        return self.directory / "raw" / f"{split}.{language_code}"

    def get_text_path(self, split: str, language_code: str) -> Path:
        """Return the file of tokenized and cased sentences, before subword segmentation."""
        return self.directory / "text" / f"{split}.{language_code}"

    def get_dictionary_path(self, language_code: str) -> Path:
        """Return the file of the fairseq dictionary."""
        return self.binary_directory / f"dict.{language_code}.txt"

    def get_binary_prefix(self, split: str, language_codes: tuple[str, str], language_code: str) -> Path:
        """Return the path, without `.bin` or `.idx`, of one side of the direction `language_codes`."""
        return self.binary_directory / f"{split}.{'-'.join(language_codes)}.{language_code}"

    def get_truecasing_model_path(self, language_code: str) -> Path:
        """Return the file of the truecasing model, which is absent with `--case keep`."""
        return self.directory / f"truecase.{language_code}"

    def get_original_split_name(self, split: str) -> str:
        """Return the name of `split` in its corpus, such as tst2013, or `split` if it has none."""
        return self.manifest.sets.get(split, split)

    def list_model_files(self) -> list[str]:
        """Return the relative paths of the truecasing models, BPE codes, dictionaries and tokenizer files."""
        names = self.manifest.outputs
        return [name for name in names if name.startswith(_MODEL_FILE_PREFIXES) and ".." not in name]

    def copy_model_files(self, destination: "PreparedDataset") -> None:
        """Copy the files of `list_model_files` into the existing directory of `destination`."""
        for name in self.list_model_files():
            (destination.directory / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(self.directory / name, destination.directory / name)

    def verify_model_files(self) -> None:
        """Raise DataError if a file of `list_model_files` is missing or was modified."""
        for name in self.list_model_files():
            if not self.is_unmodified(name):
                raise DataError(f"{self.directory / name} is missing or was modified")

    def read_pairs(self, split: str) -> Iterator[tuple[str, str]]:
        """Yield the raw source and target sentences of `split`."""
        source_path, target_path = (self.get_raw_path(split, code) for code in self.config.language_codes)
        return zip(iterate_lines(source_path), iterate_lines(target_path), strict=False)

    def is_unmodified(self, relative_path: str) -> bool:
        """Return whether a file exists and has the checksum that the manifest records."""
        path = self.directory / relative_path
        return path.is_file() and compute_sha256(path) == self.manifest.outputs.get(relative_path)

    def verify_checksums(self, split: str) -> list[str]:
        """Return the checksums of the two raw files of `split`. Raise DataError if one was modified."""
        checksums = []
        for code in self.config.language_codes:
            path = self.get_raw_path(split, code)
            relative_path = path.relative_to(self.directory).as_posix()
            if not self.is_unmodified(relative_path):
                raise DataError(f"{path} is missing or was modified: prepare that corpus again")
            checksums.append(self.manifest.outputs[relative_path])
        return checksums

    def write_manifest(self, **fields: Any) -> Manifest:
        """Write and return the manifest: `fields`, the format version and the checksums of all files."""
        paths = sorted(path for path in self.directory.rglob("*") if path.is_file())
        outputs = {path.relative_to(self.directory).as_posix(): compute_sha256(path) for path in paths}
        manifest = Manifest(format_version=FORMAT_VERSION, outputs=outputs, **fields)
        write_json(self.manifest_path, manifest.model_dump(exclude_unset=True), indent=2)
        return manifest


def find_prepared_directory(directory: Path) -> Path | None:
    """Return the prepared dataset that `directory` is, or whose `bin` it is. Otherwise return None."""
    candidates = [directory, directory.resolve().parent] if directory.resolve().name == "bin" else [directory]
    return next((path for path in candidates if (path / MANIFEST_FILE_NAME).is_file()), None)


def get_test_split_name(index: int) -> str:
    """Return fairseq's name for the test set with this 0-based index: `test`, `test1`, `test2` and so on."""
    return f"test{index or ''}"

"""The directory that `export` writes. Its text models have the layout of a prepared dataset."""

from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from fairseq_advreg_tools.dataset import PreparedDataset
from fairseq_advreg_tools.errors import CheckpointError
from fairseq_advreg_tools.fileio import write_json
from fairseq_advreg_tools.validation import read_json_object, validate_json

FORMAT_VERSION = 1


class ModelConfig(BaseModel):
    """The contents of `model.json`. Lengths count subwords, without special symbols."""

    model_config = ConfigDict(strict=True, frozen=True)

    format_version: int = FORMAT_VERSION
    source_lang: str
    target_lang: str
    max_source_length: int
    max_target_length: int
    has_ctranslate2: bool


class ModelDirectory:
    """The paths of a model directory. `config` is read on first use, so they work before it exists."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.config_path = directory / "model.json"
        self.checkpoint_path = directory / "checkpoint.pt"
        self.ctranslate2_directory = directory / "ctranslate2"
        self.dataset = PreparedDataset(directory)

    @cached_property
    def config(self) -> ModelConfig:
        """The validated config. Raises CheckpointError if it is missing or of a later version."""
        if not self.config_path.is_file():
            inner_directory = self.directory / "model"
            hint = (
                f"use {inner_directory}"
                if inner_directory.is_dir()
                else "create one with `train` or `export`"
            )
            raise CheckpointError(f"{self.directory} is not a model directory: {hint}")
        contents = read_json_object(self.config_path)
        if (version := contents.get("format_version")) != FORMAT_VERSION:
            raise CheckpointError(f"{self.directory} has format version {version}, expected {FORMAT_VERSION}")
        return validate_json(ModelConfig, contents, self.config_path)

    def write_config(self, config: ModelConfig) -> None:
        write_json(self.config_path, config.model_dump(), indent=2)

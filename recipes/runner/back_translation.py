"""Translate monolingual text with a reverse model, in shards that a rerun does not repeat."""

import codecs
import gzip
import re
import shlex
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fairseq_advreg_tools.dataset import PreparedDataset
from fairseq_advreg_tools.fileio import acquire_lock, write_atomically
from recipes.runner.errors import RecipeError
from recipes.runner.flags import Command, remove_path_arguments
from recipes.runner.processes import run_with_log
from recipes.runner.scripts import ScriptVariables, get_plugin_directory, read_declared_command
from recipes.runner.settings import compute_cksum, read_settings, write_settings

MAX_SENTENCE_COUNTS = {"full": None, "small": 20000, "tiny": 50}
SHARD_SIZES = {"full": 10000, "small": 10000, "tiny": 30}
MAX_WORD_COUNT = 50  # as in the training data
MAX_BYTE_COUNT = 1000  # fits the model's 1,024 positions
_GZIP_MAGIC = b"\x1f\x8b"
_DETOKENIZED_LINE = re.compile(rb"^D-(\d+)\t[^\t\n]*\t([^\t\n]*)", re.MULTILINE)


def iterate_sentences(path: Path) -> Iterator[bytes]:
    """Yield the lines of a plain or gzipped file, without a byte order mark and with single spaces."""
    with path.open("rb") as file:
        lines = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
        for index, line in enumerate(lines):
            yield b" ".join((line if index else line.removeprefix(codecs.BOM_UTF8)).split())


@dataclass(frozen=True, kw_only=True)
class BackTranslation:
    """The translation of `text_path` into OUT/synthetic.`source_lang` and OUT/synthetic.`target_lang`.

    Attributes:
        script: Declares the fairseq-interactive command.
        data_directory: The data of the reverse model, whose valid and test sentences are skipped.
        source_lang: The language of `text_path`, which is the reverse model's source.
    """

    script: Path
    size: str
    data_directory: Path
    checkpoint_path: Path
    text_path: Path
    output_directory: Path
    source_lang: str
    target_lang: str
    generate_flags: Sequence[str] = ()

    def validate(self) -> None:
        """Raise RecipeError if the text is unreadable, or the existing shards have other settings."""
        if not self.text_path.is_file():
            raise RecipeError(f"{self.text_path}: no such file")
        if not self.text_path.stat().st_size:
            raise RecipeError(f"{self.text_path} is empty")
        try:
            for sentence in iterate_sentences(self.text_path):
                sentence.decode("utf-8")
        except (UnicodeDecodeError, gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise RecipeError(f"{self.text_path} is not UTF-8 text, plain or gzipped") from error
        if self.checkpoint_path.is_file():
            self._check_existing_shards(self._format_settings())

    def format_commands(self) -> list[str]:
        """Return the command that translates the whole text at once."""
        return [shlex.join([*self._build_command(), "--input", str(self._get_output_path(self.source_lang))])]

    def execute(self) -> None:
        """Select the sentences, translate the missing shards, and concatenate all shards."""
        if not self.checkpoint_path.is_file():
            raise RecipeError(f"{self.checkpoint_path}: no such file")
        with acquire_lock(self.output_directory / ".lock", self.output_directory):
            settings = self._format_settings()
            self._check_existing_shards(settings)
            write_settings(self.output_directory, settings)
            with write_atomically(self._get_output_path(self.source_lang)) as file:
                file.writelines(sentence + b"\n" for sentence in self._select_sentences())
            shard_paths = list(self._translate_shards())
            if not shard_paths:
                raise RecipeError(
                    f"{self.text_path} has no line of 1 to {MAX_WORD_COUNT} words "
                    "outside the valid and test sets"
                )
            with write_atomically(self._get_output_path(self.target_lang)) as file:
                file.writelines(path.read_bytes() for path in shard_paths)

    def _get_output_path(self, lang: str) -> Path:
        return self.output_directory / f"synthetic.{lang}"

    def _build_command(self) -> Command:
        variables = ScriptVariables(
            size=self.size,
            data_directory=self.data_directory,
            plugin_directory=get_plugin_directory(),
            checkpoint=self.checkpoint_path,
            source_lang=self.source_lang,
            target_lang=self.target_lang,
        )
        return [*read_declared_command(self.script, variables, "fairseq-interactive"), *self.generate_flags]

    def _format_settings(self) -> str:
        flags = " ".join(remove_path_arguments(self._build_command(), "--path"))
        checksums = f"model {compute_cksum(self.checkpoint_path)}, text {compute_cksum(self.text_path)}"
        return f"{checksums}, {self.size}, {flags}"

    def _check_existing_shards(self, settings: str) -> None:
        if any(self.output_directory.glob("piece*")) and read_settings(self.output_directory) != settings:
            raise RecipeError(
                f"{self.output_directory} was written with another model, text or flags; "
                "choose another directory"
            )

    def _select_sentences(self) -> Iterator[bytes]:
        dataset = PreparedDataset(self.data_directory)
        paths = [
            dataset.get_raw_path(split, self.source_lang)
            for split in dataset.manifest.kept
            if split != "train"
        ]
        held_out_sentences = {sentence for path in paths for sentence in iterate_sentences(path)}
        sentences = (
            sentence
            for sentence in iterate_sentences(self.text_path)
            if 0 < len(sentence) <= MAX_BYTE_COUNT
            and sentence.count(b" ") < MAX_WORD_COUNT
            and sentence not in held_out_sentences
        )
        return islice(sentences, MAX_SENTENCE_COUNTS[self.size])

    def _translate_shards(self) -> Iterator[Path]:
        """Yield the path of each shard's translations, `pieceN.LANG`, where N is its first line number."""
        shard_size = SHARD_SIZES[self.size]
        with self._get_output_path(self.source_lang).open("rb") as file:
            line_count = sum(1 for _ in file)
            file.seek(0)
            for line_number in range(1, line_count + 1, shard_size):
                lines = list(islice(file, shard_size))
                shard_path = self.output_directory / f"piece{line_number}.{self.target_lang}"
                if not shard_path.is_file():
                    print(f"{self.output_directory}: translating from sentence {line_number} of {line_count}")
                    self._translate_shard(lines, shard_path)
                yield shard_path

    def _translate_shard(self, lines: list[bytes], shard_path: Path) -> None:
        input_path, output_path = self.output_directory / "input.txt", self.output_directory / "output.txt"
        log_path = self.output_directory / "errors.log"
        input_path.write_bytes(b"".join(lines))
        log_path.unlink(missing_ok=True)
        with output_path.open("wb") as output:
            command = [*self._build_command(), "--input", str(input_path)]
            run_with_log(command, log_path, {"PYTHONIOENCODING": "utf-8"}, stdout=output)
        translations: dict[int, bytes] = {}
        for index, translation in _DETOKENIZED_LINE.findall(output_path.read_bytes()):
            translations.setdefault(int(index), translation)  # with --nbest, the first is the best
        if len(translations) != len(lines):
            raise RecipeError(
                f"{output_path} has {len(translations)} translations for {len(lines)} sentences"
            )
        with write_atomically(shard_path) as file:
            file.writelines(translations[index] + b"\n" for index in sorted(translations))

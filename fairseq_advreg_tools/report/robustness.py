"""Decodes noisy sources with a run's checkpoint and flags, and caches the result in `RUN/robustness/`."""

import hashlib
import logging
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from fairseq_advreg_tools.dataset import PreparedDataset
from fairseq_advreg_tools.errors import CheckpointError, DataError, DecodingError
from fairseq_advreg_tools.evaluation.replace_unk import replace_unknown_words
from fairseq_advreg_tools.fileio import compute_sha256, write_json, write_lines
from fairseq_advreg_tools.pipeline import Pipeline
from fairseq_advreg_tools.plugin_path import find_plugin_directory
from fairseq_advreg_tools.report.grouping import Translation
from fairseq_advreg_tools.report.noise import NOISE_TYPES, NoiseConfig, add_noise
from fairseq_advreg_tools.report.runs import RUN_CONFIG_FILE_NAME, Run, read_hypothesis_file
from fairseq_advreg_tools.validation import read_json_object

logger = logging.getLogger(__name__)


class NoisyDecoder:
    """Decodes noisy versions of the sources of `translation`. Only `decode` is slow.

    Raises:
        CheckpointError: The run has neither a checkpoint nor a valid cache file.
    """

    def __init__(self, translation: Translation, noise: NoiseConfig) -> None:
        self._run, self._split = run, split = translation.run, translation.split
        if run.checkpoint_path is None:
            raise CheckpointError(
                f'--robustness needs a "checkpoint" in {run.directory / RUN_CONFIG_FILE_NAME}'
            )
        self._sources = [
            add_noise(sentence, noise_type, noise) for noise_type in NOISE_TYPES for sentence in split.sources
        ]
        self._cache_path = (
            run.directory / "robustness" / f"{split.name}-rate{noise.rate:g}-seed{noise.seed}.json"
        )
        inputs = (
            self._sources,
            translation.tokenized,
            split.dataset.manifest.outputs,
            run.generate_flags,
            run.replace_unk,
            compute_sha256(run.lexicon_path) if run.lexicon_path else None,
        )
        self._cache_key = {"inputs": hashlib.sha256(ascii(inputs).encode()).hexdigest()}
        # Deleting the checkpoint to save space does not invalidate the cache.
        if run.checkpoint_path.is_file():
            self._cache_key["checkpoint"] = compute_sha256(run.checkpoint_path)
        self._hypotheses = self._read_cache()
        if self._hypotheses is None and not run.checkpoint_path.is_file():
            raise CheckpointError(f"--robustness needs {run.checkpoint_path}, which is missing")

    def decode(self) -> dict[str, list[str]]:
        """Return the detokenized hypotheses by noise type. Raise DecodingError if fairseq-generate fails."""
        pipeline = self._split.pipeline
        if self._hypotheses is None:
            logger.info("Translating noisy %s with %s", self._split.name, self._run.checkpoint_path)
            self._cache_path.parent.mkdir(exist_ok=True)
            log_path = self._cache_path.with_suffix(".log")
            self._hypotheses = _generate_hypotheses(self._run, pipeline, self._sources, log_path)
            contents = self._cache_key | {"sources": self._sources, "translations": self._hypotheses}
            write_json(self._cache_path, contents, indent=1)
        sentences, count = list(map(pipeline.decode, self._hypotheses)), len(self._split.sources)
        return {
            noise_type: sentences[index * count : (index + 1) * count]
            for index, noise_type in enumerate(NOISE_TYPES)
        }

    def _read_cache(self) -> list[str] | None:
        try:
            contents = read_json_object(self._cache_path)
        except (FileNotFoundError, DataError):
            return None
        hypotheses = contents.get("translations")
        if not self._cache_key.items() <= contents.items() or not isinstance(hypotheses, list):
            return None
        return list(map(str, hypotheses)) if len(hypotheses) == len(self._sources) else None


def _generate_hypotheses(run: Run, pipeline: Pipeline, sources: list[str], log_path: Path) -> list[str]:
    """Run fairseq-generate on raw `sources`. If it fails, its output is written to `log_path`."""
    # The binarizer imports fairseq, which a report needs only here.
    from fairseq_advreg_tools.preparation.binarizer import binarize_sentences, load_dictionary

    source_lang, target_lang = language_codes = pipeline.config.language_codes
    with tempfile.TemporaryDirectory() as temporary_directory:
        dataset = PreparedDataset(Path(temporary_directory))
        dataset.binary_directory.mkdir()
        for code in language_codes:
            shutil.copy(pipeline.dataset.get_dictionary_path(code), dataset.get_dictionary_path(code))
        dictionary = load_dictionary(dataset.get_dictionary_path(source_lang))
        prefix = dataset.get_binary_prefix("test", language_codes, source_lang)
        binarize_sentences(map(pipeline.encode, sources), dictionary, prefix)

        # argparse uses the last occurrence of a flag, so these override the run's flags.
        command = [sys.executable, "-m", "fairseq_cli.generate", str(dataset.binary_directory)]
        command += [*run.generate_flags, "--user-dir", str(find_plugin_directory())]
        command += ["--path", str(run.checkpoint_path), "--gen-subset", "test"]
        command += ["--source-lang", source_lang, "--target-lang", target_lang]
        command += ["--results-path", temporary_directory]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
        if result.returncode:
            log_path.write_bytes(result.stdout)
            last_line = result.stdout.decode(errors="replace").strip().rpartition("\n")[2]
            raise DecodingError(f"fairseq-generate failed: {last_line:.200} (its output is in {log_path})")

        output_path, source_path = dataset.directory / "generate-test.txt", dataset.directory / "source"
        try:
            hypotheses = read_hypothesis_file(output_path, len(sources))
            if run.replace_unk:
                write_lines(source_path, map(pipeline.tokenize, sources))
                hypotheses = replace_unknown_words(output_path, source_path, run.lexicon_path)
        except DataError as error:
            raise DecodingError(
                f"with the flags in {run.directory / RUN_CONFIG_FILE_NAME}, {error}"
            ) from error
        return hypotheses

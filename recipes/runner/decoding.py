"""Decode and score the splits of a run: run.json, SPLIT.hyp and SPLIT.bleu."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_advreg_tools.dataset import PreparedDataset
from fairseq_advreg_tools.evaluation.generate_output import read_hypotheses
from fairseq_advreg_tools.fileio import read_lines, write_atomically
from fairseq_advreg_tools.report.runs import RUN_CONFIG_FILE_NAME, read_run_config, write_run_config
from recipes.runner.errors import RecipeError
from recipes.runner.flags import Command, remove_path_arguments
from recipes.runner.processes import CommandStep, run_with_log
from recipes.runner.training import MALLOC_ENVIRONMENT, has_hypotheses


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """The decoding of one run.

    Attributes:
        command: The fairseq-generate command, without --gen-subset and --results-path.
        replace_unk_lang: The source language, if unknown words are replaced by the aligned source words.
    """

    command: Command
    checkpoint_path: Path
    dataset: PreparedDataset
    run_directory: Path
    splits: Sequence[str]
    replace_unk_lang: str

    def format_commands(self) -> list[str]:
        """Return the lines of a dry run."""
        lines = []
        for split in self.splits:
            lines.append(shlex.join(self._get_generate_command(split)))
            if self.replace_unk_lang:
                lines += self._get_replace_unk_step(split).format_commands()
        return lines

    def execute(self, seed: int, target_lang: str) -> None:
        """Decode the splits that have no hypotheses with the current flags, and print each split's BLEU."""
        if not self.splits:
            return
        # This module loads numpy and sacrebleu, which --list and --dry-run do not need.
        from fairseq_advreg_tools.evaluation.metrics import compute_tokenized_bleu

        self._update_run_config(seed)
        for split in self.splits:
            hypothesis_path, score_path = (self.run_directory / f"{split}.{end}" for end in ("hyp", "bleu"))
            if not hypothesis_path.is_file():
                score_path.unlink(missing_ok=True)
                self._decode_split(split)
            if not score_path.is_file():
                # fairseq's own references have unknown words masked, so the references come from text/.
                references = read_lines(self.dataset.get_text_path(split, target_lang))
                hypotheses = read_lines(hypothesis_path)
                if len(hypotheses) != len(references):
                    raise RecipeError(
                        f"{hypothesis_path} has {len(hypotheses)} lines for {len(references)} references"
                    )
                with write_atomically(score_path) as file:
                    file.write(f"{compute_tokenized_bleu(hypotheses, references):.1f}\n".encode())
            print(f"{self.run_directory}: {split} BLEU {score_path.read_text(encoding='utf-8').strip()}")

    def _update_run_config(self, seed: int) -> None:
        """Write run.json, after deleting any hypotheses that were decoded with other flags."""
        flags, replace_unk = remove_path_arguments(self.command, "--path"), bool(self.replace_unk_lang)
        if has_hypotheses(self.run_directory) and (self.run_directory / RUN_CONFIG_FILE_NAME).exists():
            config = read_run_config(self.run_directory)
            recorded = config.checkpoint, config.generate_flags, config.replace_unk
            if recorded != (self.checkpoint_path.name, flags, replace_unk):
                self._delete_hypotheses()
        write_run_config(
            self.run_directory,
            seed=seed,
            data_directory=self.dataset.directory,
            checkpoint_name=self.checkpoint_path.name,
            generate_flags=flags,
            replace_unk=replace_unk,
        )

    def _delete_hypotheses(self) -> None:
        if not self.checkpoint_path.exists():
            raise RecipeError(
                f"{self.checkpoint_path} is missing, so the run cannot be decoded with other flags"
            )
        print(f"{self.run_directory}: the decoding flags have changed; decoding again")
        for path in list(self.run_directory.glob("*.hyp")):
            path.with_suffix(".bleu").unlink(missing_ok=True)
            path.unlink()

    def _decode_split(self, split: str) -> None:
        if not self.checkpoint_path.is_file():
            raise RecipeError(
                f"{self.checkpoint_path} is missing: it was deleted, or a flag disabled saving it"
            )
        run_with_log(
            self._get_generate_command(split), self.run_directory / "generate.log", MALLOC_ENVIRONMENT
        )
        if self.replace_unk_lang:
            self._get_replace_unk_step(split).execute()
        else:
            hypotheses = read_hypotheses(self.run_directory / f"generate-{split}.txt")
            with write_atomically(self.run_directory / f"{split}.hyp") as file:
                file.writelines(f"{hypothesis}\n".encode() for hypothesis in hypotheses)

    def _get_generate_command(self, split: str) -> Command:
        return [*self.command, "--gen-subset", split, "--results-path", str(self.run_directory)]

    def _get_replace_unk_step(self, split: str) -> CommandStep:
        output_path = self.run_directory / f"generate-{split}.txt"
        source_path = self.dataset.get_text_path(split, self.replace_unk_lang)
        command = ["fairseq-advreg", "replace-unk", str(output_path), "--source", str(source_path)]
        return CommandStep(command, self.run_directory / f"{split}.hyp")

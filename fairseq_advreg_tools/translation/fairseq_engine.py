"""Beam search with fairseq's generator, for any architecture. Importing this module loads the plugin."""

from argparse import Namespace
from pathlib import Path

import torch
from fairseq import checkpoint_utils, utils
from fairseq.dataclass.configs import GenerationConfig
from fairseq.tasks.translation import TranslationTask

from fairseq_advreg.errors import FatalError
from fairseq_advreg_tools.errors import CheckpointError
from fairseq_advreg_tools.translation.engine import Batch, Engine, Tokens
from fairseq_advreg_tools.translation.model_directory import ModelDirectory


class FairseqEngine(Engine):
    """The checkpoint of a model directory, on the CPU.

    Args:
        user_directory: A `--user-dir` that registers the architecture. A checkpoint cannot select one.
    """

    def __init__(
        self, directory: ModelDirectory, language_codes: tuple[str, str], user_directory: Path | None
    ) -> None:
        if user_directory:
            utils.import_user_module(Namespace(user_dir=str(user_directory)))
        overrides = {
            "data": str(directory.dataset.binary_directory),
            "source_lang": language_codes[0],
            "target_lang": language_codes[1],
            # These files only initialized the weights.
            "encoder_embed_path": None,
            "decoder_embed_path": None,
        }
        try:
            (self.model,), self.cfg, self.task = checkpoint_utils.load_model_ensemble_and_task(
                [str(directory.checkpoint_path)], overrides
            )
        except FatalError as error:
            raise CheckpointError(str(error)) from error
        except (AssertionError, KeyError, RuntimeError, ValueError) as error:
            raise CheckpointError(
                f"cannot build the checkpoint's model: {' '.join(str(error).split()):.300}; "
                "use the data that it was trained on, and --user-dir for an architecture of your own"
            ) from error
        if not isinstance(self.task, TranslationTask):
            raise CheckpointError(f"--task {self.cfg.task._name} is not a task for one language pair")
        self.model.float().eval()

    def get_max_lengths(self) -> tuple[int, int]:
        """Return the numbers of source and target subwords that fit beside the special symbols."""
        source, target = utils.resolve_max_positions(self.task.max_positions(), self.model.max_positions())
        return source - 2, target - 2

    def encode_sources(self, sources: list[Tokens]) -> dict:
        """Return fairseq's mini-batch, whose `id` gives the index of each row in `sources`."""
        dictionary = self.task.source_dictionary
        tensors = [torch.tensor([*map(dictionary.index, tokens), dictionary.eos()]) for tokens in sources]
        dataset = self.task.build_dataset_for_inference(tensors, list(map(len, tensors)))
        return dataset.collater([dataset[index] for index in range(len(sources))])

    def translate_batches(self, batches: list[Batch], beam_size: int) -> list[Tokens]:
        return [tokens for batch in batches for tokens in self._translate_batch(batch, beam_size)]

    def _translate_batch(self, batch: Batch, beam_size: int) -> list[Tokens]:
        options = GenerationConfig(beam=beam_size, max_len_b=batch.max_target_length)
        generator = self.task.build_generator([self.model], options)
        sample = self.encode_sources(batch.sources)
        beams = self.task.inference_step(generator, [self.model], sample)
        ignored = getattr(generator, "symbols_to_strip_from_output", None)
        texts = {
            index: self.task.target_dictionary.string(
                hypotheses[0]["tokens"], extra_symbols_to_ignore=ignored
            )
            for index, hypotheses in zip(sample["id"].tolist(), beams, strict=True)
        }
        return [texts[index].split() for index in sorted(texts)]

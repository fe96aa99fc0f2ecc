"""Batches of unlabeled sentences, paired with the model's own translations."""

import hashlib
import logging
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import utils
from fairseq.data import data_utils, language_pair_dataset
from fairseq.trainer import Trainer
from torch import Tensor

from fairseq_advreg.checkpoint import Entry
from fairseq_advreg.errors import InvalidConfigError
from fairseq_advreg.steps.batch import Sample
from fairseq_advreg.unlabeled.sentences import load_unlabeled_sentences

logger = logging.getLogger(__name__)

GREEDY_SEARCH = Namespace(beam=1, max_len_a=2, max_len_b=10)
DECODING_BATCH_FACTOR = 4  # decoding stores no activations, so its batches can be larger than training's


class PseudoLabeledData:
    """Every `refresh_interval` updates, translates about as many sentences as those updates will use.

    The translations are saved in the checkpoint, so that a resumed run trains on the same batches.
    """

    def __init__(self, path: Path, refresh_interval: int, trainer: Trainer) -> None:
        self.refresh_interval, self.trainer, self.task = refresh_interval, trainer, trainer.task
        self.max_tokens, self.batch_size = trainer.cfg.dataset.max_tokens, trainer.cfg.dataset.batch_size
        source_limit, target_limit = utils.resolve_max_positions(
            self.task.max_positions(), trainer.get_model().max_positions(), self.max_tokens
        )
        self.target_limit = target_limit
        self.sentences = load_unlabeled_sentences(path, self.task, source_limit)
        self.checksum = hashlib.sha256(b"".join(map(bytes, self.sentences))).hexdigest()
        self.round_index = 0
        self._set_translations({})

    def get_sample(self, update_num: int, micro_batch_index: int) -> Sample | None:
        """Return a random batch, or None before the first refresh, when the model is still untrained."""
        if (round_index := update_num // self.refresh_interval) != self.round_index:
            self._set_translations(
                self._translate(self._select_sentences(round_index)) if round_index else {}
            )
            self.round_index = round_index
        if not self.batches:
            return None
        seed = self.trainer.cfg.common.seed, update_num, micro_batch_index, self.trainer.data_parallel_rank
        return self._collate(
            self.batches[np.random.default_rng(seed).integers(len(self.batches))], self.translations
        )

    def state_dict(self) -> Entry:
        return {
            "checksum": self.checksum,
            "round": self.round_index,
            "indices": torch.tensor(list(self.translations), dtype=torch.int32),
            "lengths": torch.tensor(
                [len(tokens) for tokens in self.translations.values()], dtype=torch.int32
            ),
            "tokens": torch.cat([torch.zeros(0, dtype=torch.long), *self.translations.values()]).int(),
        }

    def load_state_dict(self, state: Entry) -> None:
        """Restore the translations, unless they are those of other sentences."""
        if state["checksum"] == self.checksum and len(state["indices"]):
            self.round_index, translations = (
                state["round"],
                state["tokens"].long().split(state["lengths"].tolist()),
            )
            self._set_translations(dict(zip(state["indices"].tolist(), translations, strict=True)))

    def _select_sentences(self, round_index: int) -> list[int]:
        """Return the next window of one fixed permutation, so that the rounds cover the whole file."""
        sentence_count = len(self.sentences)
        mean_length = sum(map(len, self.sentences)) / sentence_count
        batch_size = min(self.batch_size or sentence_count, (self.max_tokens or np.inf) / mean_length)
        micro_batch_count = self.trainer.cfg.optimization.update_freq[-1]
        window_size = min(sentence_count, int(self.refresh_interval * micro_batch_count * batch_size))
        order = np.random.default_rng(self.trainer.cfg.common.seed).permutation(sentence_count)
        return order.take(
            np.arange((round_index - 1) * window_size, round_index * window_size), mode="wrap"
        ).tolist()

    def _translate(self, indices: list[int]) -> dict[int, Tensor]:
        model, start_time, translations = self.trainer.get_model(), time.perf_counter(), {}
        lengths = {index: len(self.sentences[index]) for index in indices}
        try:
            generator = self.task.build_generator([model.eval()], GREEDY_SEARCH)
            for batch in self._form_batches(lengths, DECODING_BATCH_FACTOR):
                sample = self._collate(batch, {})
                results = self.task.inference_step(generator, [model], sample)
                for index, hypotheses in zip(sample["id"].tolist(), results, strict=True):
                    translations[index] = hypotheses[0]["tokens"][: self.target_limit].cpu()
        except torch.OutOfMemoryError as error:  # the trainer would skip every later update
            raise InvalidConfigError(
                "no memory to translate the --vat-unlabeled sentences; lower --max-tokens"
            ) from error
        finally:
            model.train()
        logger.info(
            "translated %d unlabeled sentences in %.1f s", len(indices), time.perf_counter() - start_time
        )
        return translations

    def _set_translations(self, translations: dict[int, Tensor]) -> None:
        self.translations = translations
        lengths = {
            index: max(len(self.sentences[index]), len(tokens)) for index, tokens in translations.items()
        }
        self.batches = self._form_batches(lengths, size_factor=1)

    def _form_batches(self, lengths: dict[int, int], size_factor: int) -> list[np.ndarray]:
        return data_utils.batch_by_size(
            np.array(sorted(lengths, key=lengths.__getitem__), dtype=np.int64),
            lengths.__getitem__,
            max_tokens=self.max_tokens and size_factor * self.max_tokens,
            max_sentences=self.batch_size and size_factor * self.batch_size,
        )

    def _collate(self, indices: np.ndarray, translations: dict[int, Tensor]) -> Any:
        pairs = [
            {
                "id": index,
                "source": torch.from_numpy(self.sentences[index]).long(),
                "target": translations.get(index),
            }
            for index in indices.tolist()
        ]
        dictionary, cfg = self.task.target_dictionary, self.task.cfg
        sample = language_pair_dataset.collate(
            pairs, dictionary.pad(), dictionary.eos(), cfg.left_pad_source, cfg.left_pad_target
        )
        return utils.apply_to_sample(lambda tensor: tensor.to(self.trainer.device), sample)

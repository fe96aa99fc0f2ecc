import os

import pytest
import torch

from examples.synthetic_corpus import Grammar
from fairseq_advreg.adversary import methods
from fairseq_advreg.criterions.base import AdversarialCriterion
from fairseq_advreg.steps import runner, training_step
from fairseq_advreg_tools.cli.main import main
from tests.helpers import factories

# Tests and their subprocesses run in parallel, so each gets one thread.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


class RecordedPerturbation:
    """The random inputs and the perturbation of the latest training step, in the padded batch's shape."""

    def __init__(self):
        self.sample, self.lookups, self.values = None, {}, {}

    def __getattr__(self, name):
        """Return `r`, `noise` or `cutoff_masks`."""
        return {side: self._unpack(side, values) for side, values in self.values.get(name, {}).items()}

    @property
    def labels(self):
        if "labels" not in self.values:
            return None
        is_token = self.sample["target"] != factories.PAD
        return self.sample["target"].masked_scatter(is_token, self.values["labels"])

    @property
    def is_token(self):
        return {side: self._unpack(side, lookup.is_token) for side, lookup in self.lookups.items()}

    def _unpack(self, side, values):
        is_token = (
            self.sample["net_input"]["src_tokens" if side == "enc" else "prev_output_tokens"] != factories.PAD
        )
        if self.lookups[side].is_token.shape == is_token.shape:
            return values
        rows = values[self.lookups[side].is_token][: is_token.sum()]
        return rows.new_zeros(*is_token.shape, *rows.shape[1:]).index_put_((is_token,), rows)


@pytest.fixture
def recorded_perturbation(monkeypatch):
    record = RecordedPerturbation()

    def wrap_with_callback(owner, name, callback):
        original = getattr(owner, name)

        def wrapper(*args, **kwargs):
            result = original(*args, **kwargs)
            callback(result, *args)
            return result

        monkeypatch.setattr(owner, name, wrapper)

    wrap_with_callback(
        AdversarialCriterion,
        "create_result",
        lambda _, _self, _outputs, sample, *_rest: setattr(record, "sample", sample),
    )
    wrap_with_callback(
        runner.BatchRunner, "run_clean_pass", lambda clean, *_: setattr(record, "lookups", clean.lookups)
    )
    wrap_with_callback(
        runner.BatchRunner, "add_loss_term", lambda _, _self, _loss, r, _weight: record.values.update(r=r)
    )
    wrap_with_callback(
        runner.BatchRunner, "get_random_direction", lambda noise, *_: record.values.update(noise=noise)
    )
    wrap_with_callback(
        runner, "draw_cutoff_masks", lambda masks, *_: record.values.update(cutoff_masks=masks)
    )
    wrap_with_callback(methods, "sample_labels", lambda labels, *_: record.values.update(labels=labels))
    return record


@pytest.fixture
def static_shapes(monkeypatch):
    """Give the CPU the batch formats that a GPU captures."""
    original_format, original_explain = training_step.PackedFormat, training_step.get_unsupported_model_reason
    monkeypatch.setattr(
        training_step, "PackedFormat", lambda **fields: original_format(**fields | {"is_static": True})
    )
    monkeypatch.setattr(
        training_step, "get_unsupported_model_reason", lambda model, _: original_explain(model, True)
    )


@pytest.fixture(scope="session")
def prepare_corpus(tmp_path_factory):
    """Return a function that prepares a corpus. No split size is a multiple of 8; the path has a space."""

    def prepare_with_flags(*flags):
        directory, grammar = tmp_path_factory.mktemp("corpus") / "with space", Grammar(seed=1)
        directory.mkdir()
        (directory / "qaa.txt").write_text(
            "".join("\t".join(grammar.generate_pair()) + "\n" for _ in range(1000))
        )
        settings = ["--source-lang", "qaa", "--train-size", "803", "--valid-size", "21", "--test-size", "101"]
        main(
            [
                "prepare",
                "tatoeba",
                str(directory / "qaa.txt"),
                "--out",
                str(directory / "data"),
                *settings,
                *flags,
            ]
        )
        return directory / "data"

    return prepare_with_flags


@pytest.fixture(scope="session")
def data_directory(prepare_corpus):
    return prepare_corpus()

"""Loading a checkpoint runs no code from its settings, and checks its vocabularies and direction."""

import re
import shutil
import sys
from pathlib import Path

import fairseq
import pytest
import torch
from fairseq import checkpoint_utils, tasks, utils
from fairseq.tasks.translation import TranslationConfig

from fairseq_advreg.checkpoint import KEY
from fairseq_advreg.patches.expressions import evaluate_constant_expression
from tests.helpers.forked_training import CRITERION_FLAGS, train_and_get_state


@pytest.fixture(scope="module")
def checkpoint_path(data_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    flags = f"{CRITERION_FLAGS['adv_ce']} --max-update 1 --disable-validation"
    train_and_get_state(data_directory, directory, flags)
    return directory / "checkpoint_last.pt"


def load_model(path, data_directory, source_lang="qaa", target_lang="eng", overrides=None):
    cfg = TranslationConfig(
        data=str(data_directory / "bin"), source_lang=source_lang, target_lang=target_lang
    )
    task = tasks.get_task("translation").setup_task(cfg)
    return checkpoint_utils.load_model_ensemble([str(path)], arg_overrides=overrides, task=task)


def test_checkpoint_setting_cannot_run_code(checkpoint_path, data_directory, tmp_path):
    checkpoint, marker_path = torch.load(checkpoint_path), tmp_path / "marker"
    checkpoint["cfg"]["model"].adaptive_softmax_cutoff = f"open({str(marker_path)!r}, 'w').close() or [9]"
    torch.save(checkpoint, tmp_path / "modified.pt")
    with pytest.raises(ValueError, match="could run code"):
        load_model(tmp_path / "modified.pt", data_directory)
    assert not marker_path.exists()


def test_every_eval_in_fairseq_models_is_restricted():
    root = Path(fairseq.__file__).parent
    paths = [path for name in ("models", "modules", "tasks") for path in (root / name).rglob("*.py")]
    for path in [root / "utils.py", *paths]:
        if re.search(r"(?<![\w.])(?<!def )eval\(", path.read_text(encoding="utf-8")):
            module = sys.modules[".".join(path.relative_to(root.parent).with_suffix("").parts)]
            assert module.eval is evaluate_constant_expression


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (" [(8, 3)] * 2 + [(2**4, 1)]", [(8, 3), (8, 3), (16, 1)]),
        ("1,-2e-1", (1, -0.2)),
        ("{'a': None}", {"a": None}),
    ],
)
def test_literals_and_arithmetic_are_evaluated(source, expected):
    assert evaluate_constant_expression(source) == expected


@pytest.mark.parametrize(
    "source", ["len('')", "().__class__", "[x for x in ()]", "lambda: 1", "f'{1}'", "1 +"]
)
def test_other_expressions_are_rejected(source):
    with pytest.raises(ValueError, match="the setting"):
        evaluate_constant_expression(source)


def test_eval_bool_returns_default_for_non_string():
    assert utils.eval_bool(0, default=True) is True


def test_other_dictionary_of_same_size_is_rejected(checkpoint_path, data_directory, tmp_path):
    other_directory = shutil.copytree(data_directory, tmp_path / "other")
    path = other_directory / "bin/dict.eng.txt"
    path.write_text("".join(reversed(path.read_text().splitlines(keepends=True))))
    with pytest.raises(ValueError, match="vocabulary mismatch: the target"):
        load_model(checkpoint_path, other_directory)
    with pytest.raises(ValueError, match="vocabulary mismatch: the target"):
        checkpoint_utils.load_model_ensemble([str(checkpoint_path)], {"data": str(path.parent)})


@pytest.mark.parametrize("has_entry", [True, False])
def test_opposite_direction_is_rejected(checkpoint_path, data_directory, tmp_path, has_entry):
    checkpoint, path = torch.load(checkpoint_path), tmp_path / "copy.pt"
    if has_entry:
        checkpoint["cfg"]["task"]["data"] = str(tmp_path / "deleted")
    else:
        del checkpoint["extra_state"][KEY]
    torch.save(checkpoint, path)
    load_model(path, data_directory)
    with pytest.raises(ValueError, match="translates qaa to eng, not eng to qaa"):
        load_model(path, data_directory, "eng", "qaa")
    load_model(path, data_directory, "eng", "qaa", overrides={"source_lang": "eng", "target_lang": "qaa"})

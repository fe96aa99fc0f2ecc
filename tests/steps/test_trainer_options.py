"""Complete updates through fairseq-train equal those of the stock criterion and optimizer."""

import pytest
import torch

from tests.helpers import factories
from tests.helpers.commands import filter_used_weights, load_checkpoint, parse_log_records
from tests.helpers.forked_training import train_and_get_state

# A large epsilon keeps Adam from amplifying rounding errors, and from hiding a wrong gradient scale.
ADAM_FLAGS = "--adam-eps 1e-2"
COMMON_FLAGS = f"{factories.ARCHITECTURES['shared-transformer']} --label-smoothing 0.1 --disable-validation"


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [
        (
            f"{ADAM_FLAGS} --update-freq 2 --clip-norm 0.1 --weight-decay 0.1 --store-ema --ema-decay 0.5",
            1e-6,
        ),
        ("--optimizer nag --batch-size 24 --sentence-avg --report-accuracy", 1e-6),
        (f"{ADAM_FLAGS} --fp16 --fp16-no-flatten-grads --fp16-init-scale 4", 2e-3),
    ],
    ids=["clipping-ema", "nag", "fp16"],
)
def test_resumed_packed_run_matches_stock_run(data_directory, tmp_path, flags, tolerance):
    flags = f"{COMMON_FLAGS} {flags} --max-update"
    train_and_get_state(
        data_directory, tmp_path / "stock", f"{flags} 4 --criterion label_smoothed_cross_entropy"
    )
    for update_count in (2, 4):
        train_and_get_state(
            data_directory, tmp_path / "packed", f"{flags} {update_count} --criterion adv_ce --adv-weight 0"
        )
    logs = [(tmp_path / name / "run.log").read_text() for name in ("packed", "stock")]
    assert "using the packed step" in logs[0]

    saved = [load_checkpoint(tmp_path / name) for name in ("packed", "stock")]
    weights = [
        [filter_used_weights(state["model"]), filter_used_weights(state["extra_state"].get("ema", {}))]
        for state in saved
    ]
    torch.testing.assert_close(*weights, rtol=0, atol=tolerance)
    actual, expected = (parse_log_records(log, "train")[-1] for log in logs)
    for key in {"train_loss", "train_nll_loss", "train_gnorm", "train_clip", "train_accuracy"} & set(
        expected
    ):
        assert float(actual[key]) == pytest.approx(float(expected[key]), rel=2e-3)

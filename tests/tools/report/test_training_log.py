import json
from datetime import datetime, timedelta

import pytest

from fairseq_advreg_tools.errors import DataError
from fairseq_advreg_tools.report.training_log import read_training_log

DEFAULT_FORMAT = "{time} | INFO | {logger} | {message}\n"
HYDRA_FORMAT = "[{time},123][{logger}][INFO] - {message}\n"


class LogBuilder:
    """An epoch is 10 updates, which take 100 seconds; validating and saving take 7 and 3."""

    def __init__(self, line_format=DEFAULT_FORMAT, as_json=True):
        self.time, self.text, self.line_format, self.as_json = (
            datetime(2024, 1, 31, 23, 58),
            "",
            line_format,
            as_json,
        )

    def add_message(self, message, delay_seconds=0, logger="fairseq.trainer"):
        self.time += timedelta(seconds=delay_seconds)
        self.text += self.line_format.format(time=self.time, logger=logger, message=message)

    def add_statistics(self, logger, delay_seconds=0, **values):
        as_json = json.dumps({"epoch": 1} | {f"{logger}_{key}": str(value) for key, value in values.items()})
        as_text = " | ".join(["epoch 001", *(f"{key} {value}" for key, value in values.items())])
        self.add_message(as_json if self.as_json else as_text, delay_seconds, logger)

    def add_startup(self, updates=None):
        self.add_message("task: TranslationTask", delay_seconds=5000)
        loaded = f"Loaded checkpoint a b/checkpoint_last.pt (epoch 2 @ {updates} updates)"
        self.add_message(
            "No existing checkpoint found checkpoint_last.pt" if updates is None else loaded, delay_seconds=9
        )

    def add_updates(self, updates, bleu, seconds=100, save=True):
        self.add_message('begin validation on "valid" subset', delay_seconds=seconds)
        self.add_statistics("valid", delay_seconds=7, bleu=bleu, nll_loss="nan", num_updates=updates)
        self.add_message('begin validation on "valid1" subset')
        self.add_statistics("valid1", delay_seconds=7, bleu=99, num_updates=updates)
        if save:
            self.add_message(f"Preparing to save checkpoint for epoch 1 @ {updates} updates")
            self.add_message(
                f"Saved checkpoint checkpoint_last.pt (epoch 1 @ {updates} updates)", delay_seconds=3
            )

    def add_epoch(self, updates, bleu, **options):
        self.add_message("Start iterating over samples", delay_seconds=2)
        self.add_updates(updates, bleu, **options)
        self.add_statistics("train", num_updates=updates, wall=0)


@pytest.fixture
def parse_log(tmp_path):
    def get_total_and_curve(log, **options):
        (tmp_path / "train.log").write_text(log.text, **options)
        result = read_training_log(tmp_path / "train.log")
        return result.total_seconds, [tuple(point.values()) for point in result.curve]

    return get_total_and_curve


@pytest.mark.parametrize("log", [LogBuilder(), LogBuilder(as_json=False), LogBuilder(HYDRA_FORMAT)])
def test_time_excludes_startup_validation_and_saving(parse_log, log):
    log.add_startup()
    log.add_epoch(10, 1.5)
    log.add_epoch(20, 2.5)
    assert (
        parse_log(log)
        == parse_log(log, encoding="utf-8-sig", newline="\r\n")
        == (200, [(10, 1.5, 100), (20, 2.5, 200)])
    )
    with pytest.raises(DataError, match="not UTF-8"):
        parse_log(log, encoding="utf-16")


def test_time_excludes_updates_lost_to_kill(parse_log):
    log = LogBuilder()
    log.add_startup()
    log.add_epoch(10, 1)
    log.add_epoch(20, 7, save=False)
    log.add_message("Start iterating over samples")
    log.add_message('{"epoch": 3, "num_upd', delay_seconds=40, logger="train_inner")
    log.add_startup(10)
    log.add_epoch(20, 2, seconds=110)
    log.add_startup(20)
    assert parse_log(log) == (210, [(10, 1, 100), (20, 2, 210)])


def test_resume_within_epoch_accumulates_time(parse_log):
    log = LogBuilder()
    log.add_startup()
    log.add_message("Start iterating over samples")
    log.add_updates(3, 1, seconds=30)
    log.add_updates(6, 2, seconds=30)
    log.add_startup(6)
    log.add_epoch(10, 3, seconds=40)
    assert parse_log(log) == (100, [(3, 1, 30), (6, 2, 60), (10, 3, 100)])


@pytest.mark.parametrize("updates", [None, 0])
def test_restart_discards_earlier_run(parse_log, updates):
    log = LogBuilder()
    log.add_startup()
    log.add_epoch(10, 1)
    log.add_epoch(20, 2)
    log.add_startup(updates)
    log.add_epoch(10, 5, seconds=50)
    assert parse_log(log) == (50, [(10, 5, 50)])


def test_time_is_none_without_start_of_run(parse_log, tmp_path):
    assert read_training_log(tmp_path / "train.log").total_seconds is None
    log = LogBuilder()
    log.add_startup(10)
    log.add_epoch(20, 2)
    log.add_startup(20)
    log.add_epoch(30, 3)
    assert parse_log(log) == (None, [(20, 2), (30, 3)])

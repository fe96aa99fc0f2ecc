"""Killed processes, full disks and concurrent processes."""

import os
import random
import shutil
import signal
import time

import pytest

from fairseq_advreg_tools.fileio import commit_staged_path, get_staging_directory, stage_path
from fairseq_advreg_tools.readers import disk_list
from tests.tools.processes import start_prepare, wait_for_exit, wait_until

KILL_COUNT = int(os.environ.get("KILLS", 3))


def snapshot_directory(directory):
    return {
        path.relative_to(directory): path.is_file() and path.read_bytes() for path in directory.rglob("*")
    }


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def start_downloading_prepare(mirror_server, output_directory, log_path):
    """Start a `prepare` that downloads its corpus."""
    return lambda **options: start_prepare(
        "tatoeba", "--source-lang", "ind", "--out", output_directory, log_path=log_path, **options
    )


@pytest.mark.parametrize("interrupted_output", ["dataset", "download"])
def test_rerun_after_sigkill_matches_uninterrupted_run(
    start_downloading_prepare, mirror_server, output_directory, interrupted_output
):
    assert wait_for_exit(start_downloading_prepare()) == 0
    (archive_path,) = mirror_server.cache_directory.rglob("*.zip")
    target = output_directory if interrupted_output == "dataset" else archive_path
    expected = snapshot_directory(output_directory.parent), snapshot_directory(mirror_server.cache_directory)
    mirror_server.delay_seconds = 0.01 * (interrupted_output == "download")

    def restart_prepare():
        """Return a process that has just started to write `target`."""
        shutil.rmtree(output_directory)
        if interrupted_output == "download":
            archive_path.unlink()
        process = start_downloading_prepare()
        wait_until(lambda: get_staging_directory(target).exists() or not process.is_alive())
        return process

    process, start_time = restart_prepare(), time.monotonic()
    wait_until(target.exists)
    duration = time.monotonic() - start_time
    assert wait_for_exit(process) == 0

    rng, interruption_count = random.Random(1), 0
    for kill_delay in [0, *(rng.uniform(0, 1.2 * duration) for _ in range(KILL_COUNT))]:
        process = restart_prepare()
        time.sleep(kill_delay)
        process.kill()
        assert wait_for_exit(process) in (0, -signal.SIGKILL)
        interruption_count += get_staging_directory(target).exists()
        assert not archive_path.exists() or archive_path.read_bytes() == mirror_server.body
        assert (
            not output_directory.exists()
            or snapshot_directory(output_directory.parent).items() >= expected[0].items()
        )

        request_count, is_cached = mirror_server.request_count, archive_path.exists()
        assert wait_for_exit(start_downloading_prepare()) == 0
        assert (
            snapshot_directory(output_directory.parent),
            snapshot_directory(mirror_server.cache_directory),
        ) == expected
        assert not is_cached or mirror_server.request_count == request_count
    assert interruption_count


def test_full_disk_leaves_no_partial_output(
    start_downloading_prepare, mirror_server, output_directory, log_path
):
    assert wait_for_exit(start_downloading_prepare(max_file_bytes=len(mirror_server.body) - 1)) == 1
    assert "File too large" in log_path.read_text()
    assert not any(snapshot_directory(mirror_server.cache_directory).values())

    assert wait_for_exit(start_downloading_prepare()) == 0
    expected, request_count = snapshot_directory(output_directory.parent), mirror_server.request_count
    shutil.rmtree(output_directory)
    # Each limit makes a different file fail. Limits up to 500 bytes would truncate the log.
    for size in {len(data) for data in expected.values() if data and len(data) > 500}:
        assert wait_for_exit(start_downloading_prepare(max_file_bytes=size - 1)) == 1
        (line,) = log_path.read_text().splitlines()
        assert f"cannot write {output_directory}" in line and "File too large" in line
        assert not snapshot_directory(output_directory.parent)
    assert wait_for_exit(start_downloading_prepare()) == 0
    assert (snapshot_directory(output_directory.parent), mirror_server.request_count) == (
        expected,
        request_count,
    )


def test_full_temporary_directory_error_mentions_tmpdir(write_file, output_directory, log_path):
    table = write_file("ind.txt", ("Tea " * 250 + "\tTeh\n") * (disk_list._MAX_BYTES_IN_MEMORY // 1000))
    assert (
        wait_for_exit(
            start_prepare(
                "tatoeba",
                table,
                "--source-lang",
                "ind",
                "--out",
                output_directory,
                log_path=log_path,
                max_file_bytes=999,
            )
        )
        == 1
    )
    (line,) = log_path.read_text().splitlines()
    assert "File too large" in line and "TMPDIR" in line


def test_second_process_reuses_output_after_waiting_for_lock(
    start_downloading_prepare, output_directory, log_path
):
    assert wait_for_exit(start_downloading_prepare()) == 0
    expected = snapshot_directory(output_directory.parent)
    with stage_path(output_directory) as draft:
        output_directory.rename(draft)
        second = start_downloading_prepare()
        wait_until(lambda: "Waiting for another process" in log_path.read_text())
        commit_staged_path(draft, output_directory)
    assert wait_for_exit(second) == 0
    assert "already prepared" in log_path.read_text()
    assert snapshot_directory(output_directory.parent) == expected


def test_rerun_removes_stale_staging_directories(start_downloading_prepare, mirror_server, output_directory):
    assert wait_for_exit(start_downloading_prepare()) == 0
    expected = snapshot_directory(output_directory.parent), snapshot_directory(mirror_server.cache_directory)
    for finished in (output_directory, *mirror_server.cache_directory.rglob("*.zip")):
        (get_staging_directory(finished) / "drafts").mkdir(parents=True)
    assert wait_for_exit(start_downloading_prepare()) == 0
    assert (
        snapshot_directory(output_directory.parent),
        snapshot_directory(mirror_server.cache_directory),
        mirror_server.request_count,
    ) == (*expected, 1)

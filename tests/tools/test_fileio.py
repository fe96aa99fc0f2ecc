import hashlib
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fairseq_advreg_tools.fileio import (
    BLOCK_BYTES,
    commit_staged_path,
    compute_sha256,
    stage_path,
    write_atomically,
    write_json,
)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"0")
    return path


def test_write_atomically_replaces_file_only_after_block(path):
    path.with_name("file.tmp").write_bytes(b"left by a killed process")
    with write_atomically(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"0"
    assert path.read_bytes() == b"new"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("error_class", [OSError, KeyboardInterrupt])
def test_write_atomically_keeps_original_on_failure(path, error_class):
    with pytest.raises(error_class), write_atomically(path) as file:
        file.write(b"new")
        raise error_class
    assert path.read_bytes() == b"0"
    assert list(path.parent.iterdir()) == [path]


def test_write_atomically_syncs_complete_file_before_rename(path, monkeypatch):
    calls = []
    monkeypatch.setattr(os, "fsync", lambda fd: calls.append((os.fstat(fd).st_size, path.read_bytes())))
    with write_atomically(path) as file:
        file.write(b"new")
    assert calls == [(3, b"0")]


def test_write_json_does_not_share_temporary_file_between_processes(path, monkeypatch):
    with write_atomically(path, concurrent=True) as file, monkeypatch.context() as patch:
        file.write(b"first")
        patch.setattr(os, "getpid", lambda: 0)
        write_json(path, [], indent=1)
        assert path.read_bytes() == b"[]\n"
    assert path.read_bytes() == b"first"


def test_stage_path_excludes_other_writers_while_removing_its_lock_file(path):
    def increment_counter(_):
        with stage_path(path) as temporary_path:
            count = int(path.read_text())
            time.sleep(0.002)
            temporary_path.write_text(str(count + 1))
            commit_staged_path(temporary_path, path)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(increment_counter, range(40)))
    assert path.read_text() == "40"
    assert list(path.parent.iterdir()) == [path]


def test_compute_sha256_covers_every_block(path):
    path.write_bytes(data := bytes(BLOCK_BYTES) + b"tail")
    assert compute_sha256(path) == hashlib.sha256(data).hexdigest()

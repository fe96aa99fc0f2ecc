import hashlib
import io
import sys

import pytest

from fairseq_advreg_tools.readers import download
from tests.tools.iwslt_releases import make_release_files, make_tgz

DE_EN = "iwslt", "--source-lang", "de", "--target-lang", "en"


def test_download_is_cached_until_corrupt(mirror_server, run_prepare):
    assert "Read 60 pairs" in run_prepare("tatoeba", "--source-lang", "id")
    run_prepare("tatoeba", "--source-lang", "id")
    assert mirror_server.request_count == 1
    (cached_path,) = mirror_server.cache_directory.rglob("*.zip")
    cached_path.write_bytes(mirror_server.body[:-30])
    run_prepare("tatoeba", "--source-lang", "id")
    assert cached_path.read_bytes() == mirror_server.body


@pytest.mark.parametrize(("code", "cause"), [("ind", "not a valid archive"), ("tur", "404")])
def test_failed_download_suggests_manual_download(mirror_server, run_expecting_error, code, cause):
    mirror_server.body = mirror_server.body[:100]
    message = run_expecting_error("tatoeba", "--source-lang", code)
    assert cause in message
    assert f"prepare tatoeba {code}-eng.zip" in message
    assert not [path for path in mirror_server.cache_directory.rglob("*") if path.is_file()]


def test_failed_download_does_not_fall_back_to_corrupt_copy(mirror_server, run_prepare, run_expecting_error):
    run_prepare("tatoeba", "--source-lang", "id")
    (cached_path,) = mirror_server.cache_directory.rglob("*.zip")
    mirror_server.body = mirror_server.body[:-30]
    cached_path.write_bytes(mirror_server.body)
    assert "not a valid archive" in run_expecting_error("tatoeba", "--source-lang", "id")


def test_manythings_sends_no_request_without_english(mirror_server, run_expecting_error):
    assert "Sentence pairs" in run_expecting_error("tatoeba", "--source-lang", "ind", "--target-lang", "tur")
    assert mirror_server.request_count == 0


def test_iwslt_download_verifies_checksum(
    mirror_server, pairs, run_prepare, run_expecting_error, monkeypatch
):
    mirror_server.body = make_tgz(make_release_files(pairs, pairs[:9], 2017))
    message = run_expecting_error(*DE_EN)
    assert "SHA256" in message
    assert "prepare iwslt de-en.tgz" in message
    assert not [path for path in mirror_server.cache_directory.rglob("*") if path.is_file()]

    monkeypatch.setitem(download.IWSLT17_SHA256, "de-en", hashlib.sha256(mirror_server.body).hexdigest())
    assert "Kept 60 train" in run_prepare(*DE_EN)
    assert "already prepared" in run_prepare(*DE_EN)
    assert mirror_server.request_count == 2


def test_download_shows_progress_bar_on_terminal(mirror_server, pairs, run_prepare, monkeypatch):
    mirror_server.body = make_tgz(make_release_files(pairs, pairs[:9], 2014))
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    assert "35 test" in run_prepare(*DE_EN, "--setup", "iwslt14")
    assert "B/s" in terminal.getvalue()


@pytest.mark.parametrize(("setup", "cause"), [("sato", "wit3.fbk.eu"), ("iwslt14", "de-en or en-de")])
def test_iwslt_sends_no_request_for_unavailable_pair(mirror_server, run_expecting_error, setup, cause):
    assert cause in run_expecting_error(*DE_EN, "--source-lang", "cs", "--setup", setup)
    assert mirror_server.request_count == 0

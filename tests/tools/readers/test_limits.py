"""Input beyond the documented limits is rejected, and input within them is not kept in memory."""

import gzip
import tarfile
import tracemalloc

import pytest

from fairseq_advreg_tools import fileio
from fairseq_advreg_tools.dataset import PrepareConfig
from fairseq_advreg_tools.preparation.filters import drop_duplicate_pairs
from fairseq_advreg_tools.preparation.pairs import store_pairs, tokenize_pairs
from fairseq_advreg_tools.preparation.splitting import SplitConfig, split_pairs
from fairseq_advreg_tools.readers import archive, disk_list, text_file
from fairseq_advreg_tools.readers.parallel_text import read_parallel_prefix
from fairseq_advreg_tools.readers.tatoeba import read_tatoeba
from tests.tools.iwslt_releases import make_tgz, make_zip, write_files

TABLE = b"Tea\tTeh\n" * 200
PACKAGED_TABLES = {
    "ind.txt": TABLE,
    "ind.txt.gz": gzip.compress(TABLE),
    "ind.zip": make_zip({"ind.txt": TABLE}),
    "ind.tgz": make_tgz({"ind.txt.gz": gzip.compress(TABLE)}),
    "nested.zip": make_zip({"a.tgz": make_tgz({"b.zip": make_zip({"ind.txt": TABLE})})}),
}


@pytest.fixture
def prepare_expecting_error(run_expecting_error, tmp_path):
    return lambda name, data: run_expecting_error(
        "tatoeba", write_files({name: data}, tmp_path) / name, "--source-lang", "ind"
    )


@pytest.mark.parametrize("name", PACKAGED_TABLES)
@pytest.mark.parametrize(("limit", "value"), [("MAX_FILE_BYTES", 1599), ("MAX_LINES", 199)])
def test_limits_apply_to_decompressed_text(prepare_expecting_error, monkeypatch, name, limit, value):
    monkeypatch.setattr(text_file, limit, value)
    assert f"limit of {value:,}" in prepare_expecting_error(name, PACKAGED_TABLES[name])


def test_member_limit_includes_nested_archives(prepare_expecting_error, monkeypatch):
    monkeypatch.setattr(archive, "MAX_MEMBERS", 2)
    assert "or 2 files" in prepare_expecting_error("nested.zip", PACKAGED_TABLES["nested.zip"])


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (tarfile.REGTYPE, "ind.txt is larger"),
        (tarfile.GNUTYPE_LONGNAME, "header is larger"),
        (tarfile.XHDTYPE, "header is larger"),
    ],
)
def test_declared_tar_size_is_rejected_before_reading(prepare_expecting_error, kind, cause):
    member = tarfile.TarInfo("ind.txt")
    member.type, member.size = kind, 2**31
    assert cause in prepare_expecting_error("ind.tgz", gzip.compress(member.tobuf()))


@pytest.mark.parametrize("characters", [text_file.MAX_LINE_CHARACTERS + 1, 10**6])
def test_long_line_error_has_line_number(prepare_expecting_error, characters):
    data = gzip.compress(TABLE + "물".encode() * characters + b"\n")
    assert "line 201: over 100,000 characters" in prepare_expecting_error("ind.txt.gz", data)


@pytest.mark.parametrize("layout", ["table", "aligned"])
def test_peak_memory_is_below_half_of_corpus_size(write_file, monkeypatch, layout):
    monkeypatch.setattr(disk_list, "_MAX_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(fileio, "BLOCK_BYTES", 10_000)
    monkeypatch.setattr("fairseq_advreg_tools.preparation.pairs._SENTENCE_CACHE_SIZE", 1)
    # Far more text than the open files' buffers hold, at 128 KiB each.
    pairs = [(f"The {n} " + "x" * 4000, f"Itu {n} " + "y" * 4000) for n in range(500)]
    table = write_file("ind.txt", pairs)
    write_file("x.eng", [pair[:1] for pair in pairs])
    prefix = write_file("x.ind", [pair[1:] for pair in pairs])
    config = PrepareConfig(source_lang="eng", target_lang="ind", tokenizer="none", case="keep", max_length=50)

    tracemalloc.start()
    try:
        corpus = (
            read_tatoeba(table, config.language_codes, None)
            if layout == "table"
            else read_parallel_prefix(prefix, config.language_codes)
        )
        tokenized = store_pairs(tokenize_pairs(corpus.pairs, config))
        splits = split_pairs(drop_duplicate_pairs(tokenized, corpus.drop_counts), SplitConfig(1))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sorted((left.raw, right.raw) for split in splits.values() for left, right in split) == sorted(
        pairs
    )
    assert peak_bytes < table.stat().st_size / 2

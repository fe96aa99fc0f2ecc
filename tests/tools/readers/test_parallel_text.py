import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fairseq_advreg_tools.errors import DataError
from fairseq_advreg_tools.readers.parallel_text import read_parallel_prefix


def read_parallel_text(write_file, german, english):
    write_file("train.en", english)
    return list(read_parallel_prefix(write_file("train.de", german), ("de", "en")).pairs)


@pytest.mark.parametrize("header", [("de", "en"), ("German", "English"), ("Source", "Target")])
def test_header_is_dropped(write_file, header):
    assert read_parallel_text(write_file, f"{header[0]}\neins", f"{header[1]}\none") == [("eins", "one")]


def test_header_contradicting_file_names_is_rejected(write_file):
    with pytest.raises(DataError, match="look swapped"):
        read_parallel_text(write_file, "English\none", "German\neins")


def test_plain_text_keeps_first_line_and_quotation_marks(write_file):
    pairs = [("Englisch", "English"), ('"Ja, gut."', '"Yes.'), ("Geh.", 'Go."')]
    assert read_parallel_text(write_file, *map("\n".join, zip(*pairs, strict=True))) == pairs


def test_multiline_cell_is_joined_after_long_run_of_unquoted_lines(write_file):
    german = "Ja.\n" * 99 + '"Zwei\nZeilen."\n"Sag ""ja""."\n'
    pairs = read_parallel_text(write_file, german, "Yes.\n" * 101)
    assert [source for source, _ in pairs[-2:]] == ["Zwei Zeilen.", 'Sag "ja".']


def test_missing_translation_is_distinguished_from_extra_blank_line(write_file):
    german, english = "Ja.\n\nDas ist lang.\nNein.\nUnd das auch.\n", "Yes.\nHm.\nThis is long.\nNo.\n\n"
    assert ("Nein.", "No.") in read_parallel_text(write_file, german, english)
    with pytest.raises(DataError, match=r"train.de, line 2: blank"):
        read_parallel_text(write_file, german, "Yes.\nThis is long.\nNo.\nAnd so is this.\n\n")


def test_files_may_differ_only_in_trailing_blank_lines(write_file):
    prefix = write_file("train.de", "eins\nzwei\n\n\n").with_suffix("")
    write_file("train.en", "one\ntwo")
    assert list(read_parallel_prefix(prefix, ("de", "en")).pairs) == [("eins", "one"), ("zwei", "two")]
    write_file("train.en", "one\n\ntwo\n")
    with pytest.raises(DataError, match=r"train.de has 4 lines and train.en has 3"):
        read_parallel_prefix(prefix, ("de", "en"))


def test_missing_or_ambiguous_file_is_rejected(write_file):
    prefix = write_file("train.de", "eins\n").with_suffix("")
    with pytest.raises(DataError, match=r"no file .*train\.en"):
        read_parallel_prefix(prefix, ("de", "en"))
    write_file("train.en", "old\n").rename(prefix.with_name("train.en.gz"))
    write_file("train.en", "new\n")
    with pytest.raises(DataError, match=r"train.en and train.en.gz"):
        read_parallel_prefix(prefix, ("de", "en"))


NOISE = st.lists(st.sampled_from('\r\t\x0b\x0c\x1c\x85\u2028\u2029\ufeff\xa0 "a'), max_size=6).map("".join)


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(NOISE, NOISE), min_size=1, max_size=8))
def test_control_characters_never_misalign_files(write_file, noise):
    for side, code in enumerate(("de", "en")):
        path = write_file(f"x.{code}", "".join(f"{row[side]}{n}{row[side]}\n" for n, row in enumerate(noise)))
    pairs = read_parallel_prefix(path, ("de", "en")).pairs
    assert [[side.strip('a" ') for side in pair] for pair in pairs] == [
        [str(n)] * 2 for n in range(len(noise))
    ]
    assert all(len(side.splitlines()) == 1 for pair in pairs for side in pair)

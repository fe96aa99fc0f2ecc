"""For any sentences and file conventions, the readers return the sentences or raise an input error."""

import csv
import io
import sys
import unicodedata
from contextlib import suppress
from html import unescape
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fairseq_advreg_tools.errors import ConfigurationError, DataError
from fairseq_advreg_tools.readers.disk_list import DiskBackedList
from fairseq_advreg_tools.readers.iwslt import read_tagged_text, read_xml_segments
from fairseq_advreg_tools.readers.parallel_text import read_parallel_files
from fairseq_advreg_tools.readers.tatoeba import read_table
from fairseq_advreg_tools.readers.text_file import InputFile
from fairseq_advreg_tools.text.languages import ENGLISH, get_language
from fairseq_advreg_tools.text.normalization import normalize_text
from tests.tools.iwslt_releases import format_tagged_text, format_xml_segments

deterministic = settings(
    derandomize=True, max_examples=60, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

WORDS = st.sampled_from(
    ["tea", "Café", "물", "ışık", "𐀀", "5", "a,b", "it's", '"so"', "&", "<3", "H&M", "<b>"]
)
# The period prevents a sentence from being a header, an id or a quoted cell.
SENTENCES = st.lists(WORDS, min_size=1, max_size=4).map(lambda words: " ".join(words) + ".")
PAIRS = st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=6)
SPACES = st.sampled_from([" ", "  ", "\xa0", "\u2028", "\u2029", "\x85", "\x0b", "\x0c", "\x1c"])
LAYOUTS = st.sampled_from(
    [
        lambda pair: pair,
        lambda pair: (*pair, "CC-BY 2.0"),
        lambda pair: ("1", pair[0], "2", pair[1]),
        lambda pair: ("ind", "eng", *pair[::-1]),
    ]
)


@st.composite
def generate_encoders(draw):
    start, line_end = draw(st.sampled_from(["", "\ufeff"])), draw(st.sampled_from(["\n", "\r\n", "\r"]))
    form, ending = draw(st.sampled_from(["NFC", "NFD"])), draw(st.sampled_from(["", "\n", "\n\n"]))

    def encode(text):
        text = start + (text.removesuffix("\n") + ending).replace("\n", line_end)
        return make_input_file(unicodedata.normalize(form, text).encode())

    return encode


def make_input_file(data):
    return InputFile(Path("archive"), "file", lambda: data)


def read_table_pairs(input_file):
    return list(read_table(input_file.read(), (ENGLISH, get_language("ind")), "eng").pairs)


def format_as_spreadsheet(rows, quoting):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter="\t", quoting=quoting, lineterminator="\n").writerows(rows)
    return buffer.getvalue()


@deterministic
@given(PAIRS, LAYOUTS, SPACES, st.sampled_from(["\n", "\n\n", "\n\t\n"]), generate_encoders())
def test_table_round_trips(pairs, layout, space, row_end, encode):
    rows = (layout([side.replace(" ", space) for side in pair]) for pair in pairs)
    assert read_table_pairs(encode("".join("\t".join(row) + row_end for row in rows))) == pairs


QUOTING = st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
# A doubled quotation mark on one line shows that a spreadsheet wrote the file.
ESCAPED_QUOTE_PAIR = ('"Go"!', '"Ayo"!')


@deterministic
@given(PAIRS, LAYOUTS, st.sampled_from(" \n\t"), QUOTING, generate_encoders())
def test_spreadsheet_table_round_trips(pairs, layout, space, quoting, encode):
    rows = [layout([side.replace(" ", space) for side in pair]) for pair in [*pairs, ESCAPED_QUOTE_PAIR]]
    assert read_table_pairs(encode(format_as_spreadsheet(rows, quoting))) == [*pairs, ESCAPED_QUOTE_PAIR]


@deterministic
@given(
    PAIRS, SPACES | st.just("\t"), st.sampled_from(["\n", "\n\n"]), generate_encoders(), generate_encoders()
)
def test_parallel_files_round_trip(pairs, space, line_end, encode_source, encode_target):
    source, target = (line_end.join(side).replace(" ", space) for side in zip(*pairs, strict=True))
    assert list(read_parallel_files(encode_source(source), encode_target(target)).pairs) == pairs


@deterministic
@given(PAIRS, st.sampled_from(" \n\t"), QUOTING, generate_encoders())
def test_spreadsheet_column_round_trips(pairs, space, quoting, encode):
    sources, targets = zip(*pairs, ESCAPED_QUOTE_PAIR, strict=True)
    source = format_as_spreadsheet([[sentence.replace(" ", space)] for sentence in sources], quoting)
    assert list(read_parallel_files(encode(source), encode("\n".join(targets))).pairs) == [
        *pairs,
        ESCAPED_QUOTE_PAIR,
    ]


@deterministic
@given(st.lists(SENTENCES, min_size=2, max_size=8), st.integers(0, 8), st.integers(0, 8))
def test_extra_blank_lines_never_misalign_pairs(sentences, source_index, target_index):
    sides = (
        "\n".join([*sentences[:index], "", *sentences[index:], ""]) for index in (source_index, target_index)
    )
    try:
        pairs = read_parallel_files(*(make_input_file(side.encode()) for side in sides)).pairs
    except DataError as error:
        assert source_index != target_index and f"line {min(source_index, target_index) + 1}: blank" in str(
            error
        )
    else:
        assert all(left == right for left, right in filter(all, pairs))
        assert [left for left, _ in pairs if left] == sentences


@deterministic
@given(PAIRS, SPACES, st.sampled_from([2014, 2016, 2017]), generate_encoders(), generate_encoders())
def test_ted_talks_round_trip(pairs, space, year, encode_source, encode_target):
    source, target = (
        [sentence.replace(" ", space) for sentence in side] for side in zip(*pairs, strict=True)
    )
    transcripts = read_tagged_text(
        encode_source(format_tagged_text(source, year, True)),
        encode_target(format_tagged_text(target, year, False)),
    )
    assert list(transcripts.pairs) == pairs
    held_out = read_xml_segments(
        encode_source(format_xml_segments(source)), encode_target(format_xml_segments(target))
    )
    assert [tuple(map(unescape, pair)) for pair in held_out.pairs] == pairs


FRAGMENTS = [*'"\t\n\r ,1a\ufeff\x01', "eng", "ind", "English", "CC-BY", "<seg id=1>", "</seg>", "<url>"]
RANDOM_INPUT = st.lists(st.sampled_from(FRAGMENTS)).map(
    lambda fragments: "".join(fragments).encode()
) | st.binary(max_size=9)


@deterministic
@given(RANDOM_INPUT, RANDOM_INPUT)
def test_random_input_gives_normalized_text_or_input_error(source, target):
    with suppress(DataError, ConfigurationError):
        assert all(
            side == normalize_text(side)
            for pair in read_table_pairs(make_input_file(source))
            for side in pair
        )
    for read in (read_parallel_files, read_tagged_text, read_xml_segments):
        with suppress(DataError):
            pairs = read(make_input_file(source), make_input_file(target)).pairs
            assert all(side == normalize_text(side) for pair in pairs for side in pair)


# st.text() would first spend seconds on building hypothesis's Unicode tables.
ANY_TEXT = st.lists(st.integers(0, sys.maxunicode).map(chr)).map("".join)


@deterministic
@given(st.lists(ANY_TEXT), st.slices(9), st.slices(9))
def test_disk_backed_list_slices_like_list(items, first, second):
    assert list(DiskBackedList(items)[first][second]) == items[first][second]

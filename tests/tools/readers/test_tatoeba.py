import csv
import gzip
import io
import sys
import unicodedata
import zipfile

import pytest

from fairseq_advreg_tools.errors import ConfigurationError, DataError
from fairseq_advreg_tools.readers import text_file
from fairseq_advreg_tools.readers.tatoeba import read_tatoeba

ATTRIBUTION = "CC-BY 2.0 (France) Attribution: test fixture"
QUOTED = [('"Run," she said.', '"Lari," katanya.'), ('"Café"', '"Kafé"'), ('A 5" nail', 'Paku 5"')]


def read_corpus(path, source="eng", target="ind", first_column=None):
    return read_tatoeba(path, (source, target), first_column)


def swap_sides(pairs):
    return [pair[::-1] for pair in pairs]


def make_export_rows(pairs):
    return [(str(index), left, str(index + 900), right) for index, (left, right) in enumerate(pairs)]


def zip_files(path, *members):
    with zipfile.ZipFile(path, "w") as archive:
        for member in members:
            archive.write(member, f"corpus/{member.name}")
            member.unlink()
    return path


def gzip_file(path):
    gzip_path = path.with_name(path.name + ".gz")
    gzip_path.write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()
    return gzip_path


def format_as_spreadsheet(text, quoting):
    buffer = io.StringIO()
    rows = (line.split("\t") for line in text.splitlines())
    csv.writer(buffer, delimiter="\t", quoting=quoting).writerows(rows)
    return buffer.getvalue()


TABLES = {
    "ind.txt": lambda pairs: [(*pair, ATTRIBUTION) for pair in pairs],
    "two columns.txt": lambda pairs: pairs,
    "Sentence pairs in English-Indonesian.tsv": make_export_rows,
    "Sentence pairs in Indonesian-English - 2024-05-06.tsv": lambda pairs: make_export_rows(
        swap_sides(pairs)
    ),
    "test.txt": lambda pairs: [("ind_Latn", "eng", *pair) for pair in swap_sides(pairs)],
}
FILE_VARIANTS = {
    "unchanged": lambda text: text,
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no final newline": str.rstrip,
    "blank rows": lambda text: text.replace("\n", "\n\n\t\t\n"),
    "title": lambda text: "My sentences\n\n" + text,
    "empty columns": lambda text: "".join(f"\t{line}\t\n" for line in text.splitlines()),
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
    "separators": lambda text: text.replace(" buys ", "\u2028buys\x0c").replace(" sees", "\rsees"),
    "some cells quoted": lambda text: format_as_spreadsheet(text, csv.QUOTE_MINIMAL),
    "all cells quoted": lambda text: format_as_spreadsheet(text, csv.QUOTE_ALL),
    "line break in a cell": lambda text: text.replace("She buys tea.", '"She\nbuys\r\ntea."'),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
@pytest.mark.parametrize("name", TABLES)
def test_every_layout_gives_same_pairs_in_both_directions(write_file, pairs, name, variant):
    pairs += QUOTED
    path = write_file(
        name, FILE_VARIANTS[variant]("".join("\t".join(row) + "\n" for row in TABLES[name](pairs)))
    )
    assert list(read_corpus(path).pairs) == pairs
    assert list(read_corpus(path, "id", "en").pairs) == swap_sides(pairs)


def test_table_is_read_from_archive_or_directory(write_file, pairs, tmp_path):
    about, table = write_file("_about.txt", "About"), write_file("ind.txt", pairs)
    assert list(read_corpus(table.parent).pairs) == pairs
    assert list(read_corpus(zip_files(tmp_path / "ind-eng.zip", about, table)).pairs) == pairs
    assert list(read_corpus(gzip_file(write_file("ind.txt", pairs))).pairs) == pairs


@pytest.mark.parametrize("path_suffix", ["Tatoeba.en-id", "Tatoeba.en-id.en", "Tatoeba.en-id.id.gz", "zip"])
def test_opus_files_are_read_by_any_name(write_file, pairs, path_suffix):
    english = write_file("Tatoeba.en-id.en", [pair[:1] for pair in pairs])
    indonesian = write_file("Tatoeba.en-id.id", [pair[1:] for pair in pairs])
    if path_suffix == "zip":
        path = zip_files(
            english.with_name("en-id.txt.zip"), english, indonesian, write_file("LICENSE", "Terms")
        )
    else:
        path = gzip_file(indonesian).with_name(path_suffix)
    assert list(read_corpus(path, "ind", "eng").pairs) == swap_sides(pairs)


def test_header_determines_column_order(write_file, pairs):
    corpus = read_corpus(write_file("mine.tsv", [("Indonesian", "English"), *swap_sides(pairs[:2])]))
    assert list(corpus.pairs) == pairs[:2]
    assert corpus.drop_counts["header"] == 1


def test_renamed_export_needs_detectable_english_column(write_file, pairs):
    assert list(read_corpus(write_file("ind.tsv", make_export_rows(swap_sides(pairs)))).pairs) == pairs
    short = write_file("ind.tsv", make_export_rows(swap_sides(pairs[:2])))
    with pytest.raises(DataError, match="--first-column eng or --first-column ind"):
        read_corpus(short)
    assert list(read_corpus(short, first_column="id").pairs) == pairs[:2]


def test_swapped_columns_need_first_column_flag(write_file, pairs):
    path = write_file("ind.txt", swap_sides(pairs))
    with pytest.raises(DataError, match=r"swapped.*--first-column ind"):
        read_corpus(path)
    assert list(read_corpus(path, first_column="ind").pairs) == pairs


@pytest.mark.parametrize("name", [name for name in TABLES if name != "two columns.txt"])
def test_language_mismatch_with_flags_is_rejected(write_file, pairs, name):
    with pytest.raises(ConfigurationError, match=r"(Indonesian|ind_Latn).*Turkish"):
        read_corpus(write_file(name, TABLES[name](pairs)), "tur", "eng")


def test_malformed_rows_are_counted_with_line_number(write_file, pairs):
    corpus = read_corpus(
        write_file("ind.txt", [*pairs[:3], ("A", "tab inside", "Tab", ATTRIBUTION), *pairs[3:]])
    )
    assert list(corpus.pairs) == pairs
    assert +corpus.drop_counts == {"not a sentence pair (first at line 4)": 1}


def test_rows_of_other_languages_are_counted(write_file):
    corpus = read_corpus(
        write_file("test.txt", [("eng", "nob", "No.", "Nei."), ("eng", "nno", "I", "Eg")]), "en", "nb"
    )
    assert list(corpus.pairs) == [("No.", "Nei.")]
    assert +corpus.drop_counts == {"labelled as another language": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"Tea\tTeh\nCaf\xe9\tKafe\n", "line 2: not UTF-8"),
        ("Tea\tTeh\n".encode("utf-16-le"), "UTF-16"),
        (b"Tea,Teh\n" * 9, "tab-separated"),
        (b"1\tTea\tTeh\n" * 9, "9 of 9 rows are not sentence pairs"),
        (b"eng\tind\tTea\n" * 9, "9 of 9 rows are not sentence pairs"),
        (b"Tea\t" + b"h" * text_file.MAX_LINE_CHARACTERS, "line 1: over 100,000 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_table_is_rejected(tmp_path, content, message):
    (tmp_path / "ind.txt").write_bytes(content)
    with pytest.raises(DataError, match=message):
        read_corpus(tmp_path / "ind.txt")


@pytest.mark.parametrize("name", ["ind-eng.zip", "ind.txt.gz"])
def test_corrupt_archive_is_rejected(write_file, name):
    with pytest.raises(DataError, match="cannot unpack"):
        read_corpus(write_file(name, "<html>"))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="zipfile has no Zstandard")
def test_corrupt_zstandard_member_is_rejected(tmp_path):
    path, frame_start = tmp_path / "ind-eng.zip", b"\x28\xb5\x2f\xfd"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("ind.txt", "Tea\tTeh\n")
    path.write_bytes(path.read_bytes().replace(frame_start, b"????"))
    with pytest.raises(DataError, match="cannot unpack"):
        read_corpus(path)


@pytest.mark.parametrize(
    "header", [("English", "Bahasa Indonesia"), ("English sentence", "Indonesian sentence"), ("src", "tgt")]
)
def test_header_variants_are_dropped(write_file, pairs, header):
    assert list(read_corpus(write_file("mine.tsv", [header, *pairs])).pairs) == pairs


def test_first_row_resembling_header_is_kept(write_file, pairs):
    pairs.insert(0, ("Cold", "Colek"))
    assert list(read_corpus(write_file("mine.tsv", pairs)).pairs) == pairs

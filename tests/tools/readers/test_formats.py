"""Every format, as programs and people save it, gives the same pairs or names the cause."""

import csv
import gzip
import io
import json
import zipfile
from xml.sax.saxutils import escape

import openpyxl
import pytest

from fairseq_advreg_tools.dataset import PreparedDataset
from fairseq_advreg_tools.errors import AdvregError
from fairseq_advreg_tools.readers import text_file
from fairseq_advreg_tools.readers.corpus import ReadOptions
from fairseq_advreg_tools.readers.formats import read_corpus

PAIRS = [
    ("Jeg er ikke træt, tak.", "I am not tired, thank you."),
    ('Hun sagde "nej"; det er alt.', 'She said "no"; that is all.'),
    ("Hvad er <b> & | på dansk?", "What is <b> & | in the text?"),
    *((f"Jeg har ikke {number} æbler.", f"I do not have the {number} apples.") for number in range(2, 20)),
]


@pytest.fixture
def read(tmp_path):
    def read(name, contents, codes=("da", "en"), **options):
        (tmp_path / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return list(read_corpus([tmp_path / name], ReadOptions(codes, **options)).pairs)

    return read


def make_rows(source_title="da", target_title="en"):
    rows = [
        [str(index), target, "a note" * (index % 2), source] for index, (source, target) in enumerate(PAIRS)
    ]
    return [["id", target_title, "notes", source_title], *rows]


def format_csv(rows, delimiter=","):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter).writerows(rows)
    return stream.getvalue()


def format_xlsx(**sheets):
    workbook, stream = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(stream)
    return stream.getvalue()


def format_tmx(codes=("da-DK", "EN-US"), doctype='<!DOCTYPE tmx SYSTEM "tmx14.dtd">', encoding="UTF-8"):
    units = (
        "<tu><note>x</note>"
        + "".join(
            f'<tuv xml:lang="{code}"><seg><bpt i="1">&lt;i&gt;</bpt>'
            f"<hi>{escape(text)}</hi><ph>{{0}}</ph></seg></tuv>"
            for code, text in zip(codes, (*pair, "other"), strict=False)
        )
        + "</tu>"
        for pair in PAIRS
    )
    text = f'<?xml version="1.0" encoding="{encoding}"?>{doctype}<tmx><body>{"".join(units)}</body></tmx>'
    return text.encode(encoding)


def make_zip(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    return stream.getvalue()


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_table_with_title_blank_rows_and_extra_columns(read, delimiter, encoding):
    header, *rows = make_rows()
    table = format_csv([["My sentences"], [], header, *rows[:4], [""] * 4, header, *rows[4:]], delimiter)
    assert read("pairs.csv", table.encode(encoding)) == PAIRS


@pytest.mark.parametrize(
    ("codes", "titles"),
    [
        (("da", "en"), ("Danish", "ENGLISH")),
        (("dan", "eng"), ("Dansk", "Engelsk")),
        (("da", "en"), ("text_da", "English (US)")),
        (("da", "en"), ("Source", "Target")),
        (("bam", "fr"), ("Bambara", "Français")),
        (("pt_BR", "pt_PT"), ("pt-BR", "pt-pt")),
        (("pt_BR", "pt_PT"), ("Brazilian Portuguese", "Portuguese (Portugal)")),
        (("zh", "en_GB"), ("Simplified Chinese", "English (en-GB)")),
        (("id", "en"), ("Indonesian", "en")),
    ],
)
def test_columns_are_found_by_code_or_name(read, codes, titles):
    assert read("pairs.csv", format_csv(make_rows(*titles)), codes) == PAIRS


def test_columns_without_header_are_ordered_by_language(read):
    assert read("pairs.csv", format_csv([(index, *pair[::-1]) for index, pair in enumerate(PAIRS)])) == PAIRS


def test_tatoeba_layout_is_read(read):
    assert read("dan.txt", "".join(f"{target}\t{source}\tCC-BY 2.0\n" for source, target in PAIRS)) == PAIRS


@pytest.mark.parametrize("titles", [("A", "B"), ("Swedish", "English"), ("da", "da")])
def test_ambiguous_columns_are_listed_and_flags_choose_them(read, titles):
    table = format_csv(make_rows(*titles))
    with pytest.raises(AdvregError, match=f"1 'id', 2 '{titles[1]}', 3 'notes', 4 .*--source-column"):
        read("pairs.csv", table)
    assert read("pairs.csv", table, columns=("4", "2"))[-len(PAIRS) :] == PAIRS
    if titles[0] != titles[1]:
        assert read("pairs.csv", table, columns=titles) == PAIRS


def test_header_of_another_language_is_rejected(read):
    with pytest.raises(AdvregError, match="'Swedish'"):
        read("pairs.tsv", format_csv([("Swedish", "English"), *PAIRS], "\t"))


@pytest.mark.parametrize(
    ("row", "message"), [("Ja, tak.,Yes.", "line 3: 3 cells, expected 2"), ('"Ja,Yes.', "line 3: ")]
)
def test_malformed_csv_names_the_line(read, row, message):
    with pytest.raises(AdvregError, match=message):
        read("pairs.csv", f"da,en\nNej.,No.\n{row}\nHej.,Hello.\n")


def test_other_encoding_must_be_named(read):
    table = format_csv(make_rows()).encode("cp1252")
    with pytest.raises(AdvregError, match=r"line 2: not UTF-8.*--encoding"):
        read("pairs.csv", table)
    assert read("pairs.csv", table, encoding="cp1252") == PAIRS


def test_spreadsheet_joins_the_sheets_with_a_header(read):
    header, *rows = make_rows("Danish", "English")
    workbook = format_xlsx(
        about=[["Collected in 2020"]],
        first=[["Title"], [], header, *rows[:5]],
        second=[header, *rows[5:], [99, 12, "", "#N/A"]],
    )
    assert read("pairs.xlsx", workbook) == [*PAIRS, ("", "12")]


def test_spreadsheet_errors_name_the_cause(read, monkeypatch):
    with pytest.raises(AdvregError, match=r"none of the sheets .*first, second"):
        read("pairs.xlsx", format_xlsx(first=PAIRS, second=PAIRS))
    with pytest.raises(AdvregError, match="as an XLSX workbook"):
        read("pairs.xlsx", "da,en\n")
    with pytest.raises(AdvregError, match="save it as XLSX"):
        read("pairs.ods", "PK")
    monkeypatch.setattr(text_file, "MAX_FILE_BYTES", 50_000)
    with pytest.raises(AdvregError, match="unpacked, is larger than the limit"):
        read("pairs.xlsx", make_zip({"xl/sharedStrings.xml": " " * 100_000}))


def test_spreadsheet_with_an_entity_is_rejected(read):
    with zipfile.ZipFile(io.BytesIO(format_xlsx(first=make_rows()))) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    name = "xl/worksheets/sheet2.xml"
    files[name] = b'<!DOCTYPE a [<!ENTITY b "c">]>' + files[name][files[name].index(b"<worksheet") :]
    with pytest.raises(AdvregError, match="EntitiesForbidden"):
        read("pairs.xlsx", make_zip(files))


def test_tmx_is_read_without_formatting_codes(read):
    assert read("memory.tmx", format_tmx(encoding="UTF-16")) == PAIRS
    assert read("memory.tmx.gz", gzip.compress(format_tmx(("da", "en", "de")))) == PAIRS
    assert read("memory.zip", make_zip({"README": "x", "a/memory.tmx": format_tmx()})) == PAIRS
    assert read("memory.tmx", format_tmx(("bm", "fr")), ("bam", "fra")) == PAIRS


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (format_tmx(("da", "en-US", "en-GB")), "unit 1 has en_us and en_gb"),
        (format_tmx(("sv", "en")), "1 'sv', 2 'en'"),
        (format_tmx(doctype='<!DOCTYPE tmx [<!ENTITY a "b">]>'), "declares the XML entity a"),
        (format_tmx()[:-30], "cannot read memory.tmx as TMX"),
        ("<html/>", "has no sentences"),
    ],
    ids=["variants", "language", "entity", "truncated", "empty"],
)
def test_invalid_tmx_names_the_cause(read, contents, message):
    with pytest.raises(AdvregError, match=message):
        read("memory.tmx", contents)


@pytest.mark.parametrize("is_nested", [False, True])
def test_json_lines_are_read(read, is_nested):
    records = [{"en": target, "da": source} for source, target in PAIRS]
    lines = [json.dumps({"id": 1} | ({"translation": record} if is_nested else record)) for record in records]
    assert read("pairs.jsonl", "\ufeff" + "\r\n\r\n".join(lines)) == PAIRS
    with pytest.raises(AdvregError, match="line 2: expected one JSON object"):
        read("pairs.jsonl", f"{lines[0]}\n[1]")


@pytest.mark.parametrize("names", [("a.txt", "b.txt"), ("a.pt-BR", "a.en")])
def test_two_aligned_files_are_read(tmp_path, names):
    for side, name in enumerate(names):
        (tmp_path / name).write_text("\n".join(pair[side] for pair in PAIRS), encoding="utf-16")
    paths, options = [tmp_path / name for name in names], ReadOptions(("pt_BR", "en"))
    assert list(read_corpus(paths, options).pairs) == PAIRS
    if names[1] == "a.en":
        assert list(read_corpus(paths[::-1], options).pairs) == PAIRS
        assert list(read_corpus([tmp_path / "a"], options).pairs) == PAIRS


@pytest.mark.parametrize("has_test_set", [False, True])
def test_prepare_splits_off_the_missing_sets(run_prepare, write_file, pairs, output_directory, has_test_set):
    header = ("English", "Indonesian")
    flags = ["--test", write_file("test.csv", format_csv([header, *pairs[:7]]))] if has_test_set else []
    path = write_file("all.csv", format_csv([header, *pairs]))
    run_prepare("text", "--train", path, *flags, "--source-lang", "id-ID", "--target-lang", "en")
    dataset = PreparedDataset(output_directory)
    splits = {name: [pair[::-1] for pair in dataset.read_pairs(name)] for name in dataset.manifest.kept}
    assert sorted(pair for split in splits.values() for pair in split) == sorted(pairs)
    assert splits["test"] == pairs[:7] if has_test_set else len(splits["test"]) == len(splits["valid"]) == 6
    assert dataset.config.source_lang == "id_ID"


@pytest.mark.parametrize(
    ("header", "codes"),
    [
        ("original,en,source", ("da", "en")),
        ("Danish (notes),en,other", ("da", "en")),
        ("Portuguese (Portugal),en,other", ("pt_BR", "en")),
        ("Chinese (Traditional),en,other", ("zh_Hans", "en")),
        ("source,target,source_lang", ("da", "en")),
    ],
)
def test_title_of_something_else_is_not_a_match(read, header, codes):
    with pytest.raises(AdvregError, match="its columns are"):
        read("pairs.csv", f"{header}\n" + format_csv([(*pair, "news") for pair in PAIRS]), codes)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("da,en,notes\nNej.,No.,\nJa, tak.,Yes.,\nHej.,Hi.,\n", "line 3: 4 cells"),
        ('da;en\n"Kom.;Come.\nHej.;Hi.\nGå.";Go.\n', "line 2: a quotation mark joins 3 rows"),
    ],
)
def test_shifted_or_joined_cells_are_rejected(read, table, message):
    with pytest.raises(AdvregError, match=message):
        read("pairs.csv", table)


def test_multiline_cell_and_empty_first_column(read):
    assert read("pairs.csv", 'da,en\n"Ja,\ntak, ven.","Yes, my\nfriend."\n') == [
        ("Ja, tak, ven.", "Yes, my friend.")
    ]
    assert read("pairs.tsv", "\tHej.\tHi.\tnote\n", columns=("2", "3")) == [("Hej.", "Hi.")]


def test_tmx_with_mixed_regions_and_line_breaks(read):
    contents = format_tmx(("da", "en-US")).replace(b"en-US", b"en", 3).replace(b"en-US", b"en-GB", 3)
    assert read("memory.tmx", contents.replace(b"I do", b"I<ph>&lt;br/&gt;</ph>do")) == PAIRS


def test_prepare_rejects_swapped_generic_columns(run_expecting_error, write_file, pairs):
    path = write_file("all.csv", format_csv([("source", "target"), *pairs]))
    assert "swapped" in run_expecting_error(
        "text", "--train", path, "--source-lang", "id", "--target-lang", "en"
    )

"""Formats whose records label each sentence with a key: TMX and JSON Lines."""

import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, ParseError

from fairseq_advreg_tools.errors import ConfigurationError, DataError
from fairseq_advreg_tools.readers import columns
from fairseq_advreg_tools.readers.corpus import Corpus, ReadOptions
from fairseq_advreg_tools.readers.disk_list import DiskBackedList
from fairseq_advreg_tools.readers.text_file import InputFile, TextFile
from fairseq_advreg_tools.text.language_names import score_title
from fairseq_advreg_tools.text.languages import normalize_code
from fairseq_advreg_tools.text.normalization import normalize_text

_NumberedRecord = tuple[int, dict[str, str]]

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# In TMX 1.4, these inline elements enclose the formatting codes of the original document.
_NATIVE_CODE_TAGS = {"bpt", "ept", "it", "ph", "ut"}
_NATIVE_BREAK = re.compile(r"<(\w+:)?(br|tab|/p|/li)\b|\\(line|tab|par|n)\b", re.IGNORECASE)
_MAX_KEY_COUNT = 1000


def read_tmx(file: InputFile, options: ReadOptions) -> Corpus:
    """Read a translation memory. Its XML declaration specifies the encoding."""
    contents = file.read_bytes()
    checksum = hashlib.sha256(contents).hexdigest()
    units = _iterate_translation_units(file.name, contents)
    if not any(options.columns):
        units = ((number, _merge_variants(file.name, number, unit, options)) for number, unit in units)
    return _read_records(file.name, checksum, "TMX", units, options)


def read_json_lines(input_file: InputFile, options: ReadOptions) -> Corpus:
    """Read one JSON object per line, whose sentences are its own values or those of its `translation`."""
    file = input_file.read()
    return _read_records(file.name, file.sha256, "JSON Lines", _iterate_json_records(file), options)


def _read_records(
    name: str, checksum: str, format_name: str, records: Iterable[_NumberedRecord], options: ReadOptions
) -> Corpus:
    keys: set[str] = set()

    def check_keys(record: _NumberedRecord) -> _NumberedRecord:
        keys.update(record[1])
        if len(keys) > _MAX_KEY_COUNT:
            raise DataError(f"{name} has more than the limit of {_MAX_KEY_COUNT:,} keys or languages")
        return record

    rows = columns.convert_records(map(check_keys, records))
    if not keys:
        raise DataError(f"{name} has no sentences in the {format_name} format")
    selection = columns.select_columns(name, rows, options, has_header=True)
    pairs = DiskBackedList(columns.iterate_pairs(name, rows, selection, Counter()))
    return Corpus(pairs, {name: checksum}, f"{format_name}, {columns.describe_columns(rows, selection)}")


def _iterate_translation_units(name: str, contents: bytes) -> Iterator[_NumberedRecord]:
    from defusedxml import ElementTree, EntitiesForbidden

    try:
        elements = (element for _, element in ElementTree.iterparse(io.BytesIO(contents.lstrip())))
        for number, unit in enumerate((element for element in elements if _get_tag(element) == "tu"), 1):
            record: dict[str, str] = {}
            for variant in unit.iterfind("{*}tuv"):
                segment = variant.find("{*}seg")
                if (code := variant.get(_XML_LANG) or variant.get("lang")) and segment is not None:
                    record.setdefault(normalize_code(code), normalize_text(_extract_text(segment)))
            unit.clear()
            yield number, record
    except EntitiesForbidden as error:
        raise DataError(f"{name} declares the XML entity {error.name}: replace it by its text") from error
    except (ParseError, ValueError, LookupError, RecursionError) as error:
        raise DataError(f"cannot read {name} as TMX: {error}") from error


def _merge_variants(name: str, number: int, unit: dict[str, str], options: ReadOptions) -> dict[str, str]:
    """Key the segment that best matches each language by its code: a memory may mix `en` and `en-US`."""
    merged, codes = dict(unit), options.language_codes
    for code in codes:
        scores = {key: score for key in unit if (score := score_title(key, code, codes))}
        best_keys = [key for key, score in scores.items() if score == max(scores.values())]
        if len({unit[key] for key in best_keys}) > 1:
            raise ConfigurationError(
                f"{name}: unit {number} has {' and '.join(best_keys)}: pass one of them instead of {code}"
            )
        if best_keys:
            merged[normalize_code(code)] = unit[best_keys[0]]
    return merged


def _get_tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _extract_text(element: Element) -> str:
    parts = [element.text or ""]
    for child in element:
        if _get_tag(child) not in _NATIVE_CODE_TAGS:
            parts.append(_extract_text(child))
        elif child.get("type") in ("lb", "pb", "cb") or _NATIVE_BREAK.search(child.text or ""):
            parts.append(" ")
        parts.append(child.tail or "")
    return "".join(parts)


def _iterate_json_records(file: TextFile) -> Iterator[_NumberedRecord]:
    for line_number, line in enumerate(file.lines, 1):
        if not (line := line.strip().removeprefix("\ufeff")):
            continue
        try:
            record = json.loads(line)
            if not isinstance(record, dict):
                raise ValueError(f"found {line[:30]}")
            if isinstance(record.get("translation"), dict):
                record = record["translation"]
            texts = {key: str(value) for key, value in record.items() if isinstance(value, str | int | float)}
            "".join([*texts, *texts.values()]).encode()  # rejects lone surrogates
        except (ValueError, RecursionError) as error:
            raise DataError(f"{file.name}, line {line_number}: expected one JSON object: {error}") from error
        yield line_number, {key: normalize_text(text.replace("\0", "")) for key, text in texts.items()}

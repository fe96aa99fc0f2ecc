"""IWSLT releases of TED talks: file discovery, the `train.tags` format and the XML format."""

import html
import re
from collections.abc import Collection, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from fairseq_advreg_tools.errors import DataError
from fairseq_advreg_tools.readers.archive import find_files, is_archive
from fairseq_advreg_tools.readers.corpus import Corpus, RawPair
from fairseq_advreg_tools.readers.disk_list import DiskBackedList
from fairseq_advreg_tools.readers.parallel_text import read_parallel_files
from fairseq_advreg_tools.readers.text_file import InputFile, TextFile
from fairseq_advreg_tools.text.languages import Language
from fairseq_advreg_tools.text.normalization import normalize_text

_PAIR_ARCHIVE_NAME = re.compile(r"([a-z]{2,3})-([a-z]{2,3})\.")
_HELD_OUT_FILE_NAME = re.compile(r"IWSLT(?P<year>\d\d)\.(?P<set>TEDX?\.\w+)\.")
_METADATA_TAG = re.compile(
    r"</?(doc|url|keywords|speaker|talkid|title|description|reviewer|translator)\b[^<>]*>"
)
_OPENING_TAG = re.compile(r"<(doc|seg)\b([^<>]*)>")
_ID_ATTRIBUTE = re.compile(r"""\b(?:doc)?id\s*=\s*["']?([^"'\s/]*)""")
# No code point has 20 digits, and html.unescape raises an error on very long numbers.
_OVERLONG_CHARACTER_REFERENCE = re.compile(r"&(?=#\d{20})")
_SAME_RELEASE_HINT = "both files must come from the same IWSLT release"


class IwsltRelease:
    """One language pair's files in the archive or directory `path`. `year` is detected from their names."""

    def __init__(self, path: Path, languages: tuple[Language, Language]) -> None:
        if not path.exists():
            raise DataError(f"no such file or directory: {path}")
        self._path = path
        self._language_codes = languages[0].short_code, languages[1].short_code
        self._directions = "-".join(self._language_codes), "-".join(self._language_codes[::-1])
        self._files = find_files(path, self._belongs_to_language_pair)
        self._direction = self._select_direction()
        self.year = self._detect_year()

    def read_training_set(self, included_tags: Collection[str] = ()) -> Corpus:
        """Read the transcripts, and the text of the metadata elements in `included_tags`."""
        return read_tagged_text(*self._find_file_pair(f"train.tags.{self._direction}.{{}}"), included_tags)

    def read_held_out_set(self, name: str) -> Corpus:
        """Read a development or test set, such as `TED.tst2013`."""
        return read_xml_segments(
            *self._find_file_pair(f"IWSLT{self.year % 100}.{name}.{self._direction}.{{}}.xml")
        )

    def _belongs_to_language_pair(self, file_name: str) -> bool:
        if is_archive(file_name):
            match = _PAIR_ARCHIVE_NAME.match(file_name)
            return not match or set(match.groups()) == set(self._language_codes)
        has_direction = any(f".{direction}." in file_name for direction in self._directions)
        return has_direction and file_name.startswith(("train.tags.", "IWSLT"))

    def _select_direction(self) -> str:
        """Prefer the files of the requested direction, and fall back to those of the reverse."""
        for direction in self._directions:
            if any(file.name.startswith(f"train.tags.{direction}.") for file in self._files):
                return direction
        raise DataError(
            f"{self._path} contains no train.tags.{self._directions[0]}.{self._language_codes[0]}: "
            f"pass an IWSLT archive or directory that has the {self._directions[0]} training files"
        )

    def _detect_year(self) -> int:
        years = {
            match["year"]
            for file in self._files
            if (match := _HELD_OUT_FILE_NAME.match(file.name)) and self._direction in file.name
        }
        if len(years) != 1:
            contents = (
                f"the releases 20{' and 20'.join(sorted(years))}" if years else "no IWSLT*.xml test sets"
            )
            raise DataError(
                f"{self._path} contains {contents} for {self._direction}: pass one complete release"
            )
        return 2000 + int(years.pop())

    def _find_file_pair(self, name_template: str) -> tuple[InputFile, InputFile]:
        source_name, target_name = map(name_template.format, self._language_codes)
        return self._find_file(source_name), self._find_file(target_name)

    def _find_file(self, name: str) -> InputFile:
        matches = [file for file in self._files if file.name == name]
        if not matches:
            raise DataError(f"{self._path} contains no {name}: pass the complete release")
        # Identical copies are allowed, because an archive is often next to its extracted directory.
        for duplicate in matches[1:]:
            if duplicate.read().sha256 != matches[0].read().sha256:
                raise DataError(f"{matches[0]} and {duplicate} differ: pass only one of them")
        return matches[0]


def read_tagged_text(
    source_file: InputFile, target_file: InputFile, included_tags: Collection[str] = ()
) -> Corpus:
    """Read the transcript lines of `train.tags` files and the text in `included_tags`, with raw entities."""
    corpus = read_parallel_files(source_file, target_file)

    def iterate_pairs() -> Iterator[RawPair]:
        for source, target in corpus.pairs:
            source_tag, target_tag = _METADATA_TAG.match(source), _METADATA_TAG.match(target)
            if (source_tag is None) != (target_tag is None):
                raise DataError(
                    f"{source_file.name} and {target_file.name} are misaligned: a metadata line is paired "
                    f"with a text line ({source[:60]!r}, {target[:60]!r}); {_SAME_RELEASE_HINT}"
                )
            if source_tag is None:
                yield source, target
            elif source_tag[1] in included_tags:
                yield (
                    normalize_text(_METADATA_TAG.sub("", source)),
                    normalize_text(_METADATA_TAG.sub("", target)),
                )

    return Corpus(DiskBackedList(iterate_pairs()), corpus.checksums, "train.tags")


class _Segment(NamedTuple):
    label: str
    text: str


def read_xml_segments(source_file: InputFile, target_file: InputFile) -> Corpus:
    """Read every `<seg>` element, with raw entities. Raise DataError if talk or segment ids differ."""
    files = source_file.read(), target_file.read()
    pairs = []
    for source, target in zip_longest(*map(_parse_segments, files), fillvalue=_Segment("no segment", "")):
        if source.label != target.label:
            raise DataError(
                f"{source_file.name} has {source.label} where {target_file.name} has {target.label}; "
                + _SAME_RELEASE_HINT
            )
        pairs.append((source.text, target.text))
    return Corpus(DiskBackedList(pairs), {file.name: file.sha256 for file in files}, "XML segments")


def decode_entities(text: str) -> str:
    """Decode the HTML entities and character references in a normalized sentence."""
    if "&" not in text:
        return text
    return normalize_text(html.unescape(_OVERLONG_CHARACTER_REFERENCE.sub("&amp;", text)))


def _parse_segments(file: TextFile) -> list[_Segment]:
    """Parse without an XML library: the releases contain unescaped & and <, and entities must not expand."""
    segments, talk_id = [], ""
    parts = _OPENING_TAG.split("\n".join(file.lines))
    for tag, attributes, following_text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        identifier = match[1] if (match := _ID_ATTRIBUTE.search(attributes)) else ""
        if tag == "doc":
            talk_id = identifier
            continue
        label = f"segment {identifier} of talk {talk_id}"
        text, terminator, _ = (
            ("", "/", "") if attributes.endswith("/") else following_text.partition("</seg>")
        )
        if not terminator:
            raise DataError(f"{file.name}: {label} has no </seg>; the file is corrupt or truncated")
        segments.append(_Segment(label, normalize_text(text)))
    if not segments:
        raise DataError(f"{file.name} has no <seg> elements")
    if "<mteval" in parts[0] and "</mteval>" not in parts[-1]:
        raise DataError(f"{file.name} has no </mteval>; the file is truncated")
    return segments

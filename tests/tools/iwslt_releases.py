"""Generated IWSLT releases, with the layout of the real ones."""

import io
import tarfile
import zipfile
from html import escape

HELD_OUT_SETS_BY_YEAR = {
    2014: ["TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012"],
    2016: ["TED.dev2010", "TED.tst2012", "TED.tst2013", "TED.tst2014"],
}
TALK_LENGTH = 25


def make_release_files(train, held_out, year=2016, codes=("de", "en")):
    """Return the text of each file by path. The held-out set with index N contains `held_out[N:]`."""
    direction, files = "-".join(codes), {"README": "<seg> is explained here"}
    for side, code in enumerate(codes):
        files[f"train.tags.{direction}.{code}"] = format_tagged_text(
            [pair[side] for pair in train], year, indent=side == 0
        )
        for index, name in enumerate(HELD_OUT_SETS_BY_YEAR[min(year, 2016)]):
            text = format_xml_segments([pair[side] for pair in held_out[index:]])
            files[f"IWSLT{year % 100}.{name}.{direction}.{code}.xml"] = text
    return {f"{direction}/{name}": text for name, text in files.items()}


def format_tagged_text(sentences, year, indent):
    lines = []
    for talk, start in enumerate(range(0, len(sentences), TALK_LENGTH)):
        body = [
            f"<url>http://example.org/{talk}</url>",
            "<keywords>talks, food</keywords>",
            f"<talkid>{talk}</talkid>",
            f"<title>Title {talk}</title>",
            f"<description>About &lt;em&gt;talk {talk}</description>",
            *sentences[start : start + TALK_LENGTH],
        ]
        if year > 2014:
            body = [*body[:2], "<speaker>Ann</speaker>", *body[2:], '<reviewer href="/1">Bo</reviewer>']
            body.append("<translator></translator>")
        lines += [f'<doc docid="{talk}" genre="lectures">', *body, "</doc>"] if year == 2017 else body
    return "".join(f"{' ' * (year == 2017 and indent)}{line}\n" for line in lines)


def format_xml_segments(sentences):
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', "<mteval>", '<srcset setid="set">']
    for start in range(0, len(sentences), 3):
        lines += [f'<doc docid="{start}" genre="lectures">', "<title>Not a segment</title>"]
        for index, sentence in enumerate(sentences[start : start + 3], 1):
            lines.append(f'<seg id="{index}"> {escape(sentence, quote=False)} </seg>')
        lines.append("</doc>")
    return "\n".join([*lines, "</srcset>", "</mteval>"])


def make_tgz(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, contents in files.items():
            data = contents.encode() if isinstance(contents, str) else contents
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def make_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    return buffer.getvalue()


def write_files(files, directory):
    for name, contents in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return directory

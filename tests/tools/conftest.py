import io
import itertools
import threading
import time
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from fairseq_advreg_tools.cli.main import main
from fairseq_advreg_tools.readers import download


@pytest.fixture
def pairs():
    """Return sixty distinct English and Indonesian sentence pairs."""
    subjects = {"She": "Dia", "The teacher": "Guru", "The child": "Anak", "The farmer": "Petani"}
    verbs = {"buys": "membeli", "sees": "melihat", "sells": "menjual"}
    objects = {"rice": "nasi", "fish": "ikan", "tea": "teh", "salt": "garam", "milk": "susu"}
    return [
        tuple(" ".join(words) + "." for words in zip(*choice, strict=True))
        for choice in itertools.product(subjects.items(), verbs.items(), objects.items())
    ]


@pytest.fixture
def write_file(tmp_path):
    """Write text, or rows of cells, to a file in a directory whose name has a space."""

    def write_file(name, content):
        text = content if isinstance(content, str) else "".join("\t".join(row) + "\n" for row in content)
        path = tmp_path / "my data" / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return write_file


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "my runs" / "prepared data"


@pytest.fixture
def run_prepare(output_directory, capsys):
    """Run `fairseq-advreg prepare ... --out OUT`, and return what it prints."""

    def run_prepare(*args):
        main(["prepare", *map(str, args), "--out", str(output_directory)])
        return capsys.readouterr().out

    return run_prepare


@pytest.fixture
def run_expecting_error(run_prepare, capsys):
    """Run a `prepare` that must fail with one line, and return that line."""

    def run_expecting_error(*args):
        with pytest.raises(SystemExit) as exit_info:
            run_prepare(*args)
        assert exit_info.value.code != 0
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run_expecting_error


@pytest.fixture
def prepare_language(write_file, pairs, tmp_path):
    """Prepare a dataset for a language code. All share their English sentences, which `seed` splits."""

    def prepare_language(code, seed, *flags):
        rows = [(english, f"{code} {other[::-1]}") for english, other in pairs]
        directory = tmp_path / f"my {code}"
        arguments = [
            write_file(f"{code}.txt", rows),
            "--source-lang",
            code,
            "--seed",
            seed,
            "--out",
            directory,
        ]
        main(["prepare", "tatoeba", *map(str, [*arguments, *flags])])
        return directory

    return prepare_language


@pytest.fixture
def mirror_server(pairs, tmp_path, monkeypatch):
    """Serve archives on 127.0.0.1. Like manythings.org, the server requires a browser's User-Agent."""
    zip_buffer = io.BytesIO()
    with zipfile.ZipFile(zip_buffer, "w") as writer:
        writer.writestr("ind.txt", "\n".join(map("\t".join, pairs)))
    mirror_server = SimpleNamespace(
        body=zip_buffer.getvalue(), request_count=0, delay_seconds=0, cache_directory=tmp_path / "cache"
    )

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            mirror_server.request_count += 1
            is_allowed = self.path in (
                "/anki/ind-eng.zip",
                "/17/de/en/de-en.tgz",
                "/14/de-en.tgz",
            ) and self.headers["User-Agent"].startswith("Mozilla")
            self.send_response_only(200 if is_allowed else 404)
            self.end_headers()
            # The client may be killed during the transfer.
            with suppress(ConnectionError):
                for start in range(0, len(mirror_server.body), 500):
                    self.wfile.write(mirror_server.body[start : start + 500])
                    time.sleep(mirror_server.delay_seconds)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        base_url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("FAIRSEQ_ADVREG_TATOEBA_MIRROR", f"{base_url}/anki/")
        monkeypatch.setattr(download, "IWSLT14_URL", f"{base_url}/14")
        monkeypatch.setattr(download, "IWSLT17_URL", f"{base_url}/17")
        monkeypatch.setenv("XDG_CACHE_HOME", str(mirror_server.cache_directory))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield mirror_server
        server.shutdown()

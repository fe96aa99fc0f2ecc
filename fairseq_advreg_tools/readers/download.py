"""Downloads of Tatoeba and IWSLT archives to the user's cache directory."""

import hashlib
import logging
import os
import sys
from pathlib import Path

import pooch

from fairseq_advreg_tools.errors import ConfigurationError, DataError
from fairseq_advreg_tools.fileio import commit_staged_path, compute_sha256, get_staging_directory, stage_path
from fairseq_advreg_tools.readers.archive import is_valid_archive
from fairseq_advreg_tools.text.languages import ENGLISH, Language

logger = logging.getLogger(__name__)

MANYTHINGS_URL = "https://www.manythings.org/anki"
WIT3_URL = "https://wit3.fbk.eu"
IWSLT14_URL = "https://dl.fbaipublicfiles.com/fairseq/data/iwslt14"
IWSLT17_URL = (
    "https://huggingface.co/datasets/iwslt2017/resolve/ebd7c60d9800c2a1be010a227e5f0a2363730f7a"
    "/data/2017-01-trnted/texts"
)
IWSLT17_SHA256 = {
    "de-en": "ebcd53c53c8df742437e3a0fb964772e78764c3f6d4e38df0b6a2f71abc3a8b4",
    "en-de": "623caec69988b224dbe741f16ad90411b93430117a8021c4bb2bcab7ad1eb21e",
    "fr-en": "a40ca3b9a0064bd1fd582df4ced260dd3e7ff9f6f7bf863f139f74b7a5cabd78",
    "en-fr": "1f5bd8cd242de15fb58a04af265adb8e604a7e1b805a42cb0de7dfd15447c5c6",
}
# manythings.org is reported to reject Python's default User-Agent.
_HEADERS = {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"}


def download_manythings(languages: tuple[Language, Language], mirror_url: str | None) -> Path:
    """Return the cached `LANG-eng.zip`, downloading it from `mirror_url` or manythings.org if necessary."""
    if languages.count(ENGLISH) != 1:
        raise ConfigurationError(
            "manythings pairs English with one other language: for other pairs, export Sentence pairs at "
            "https://tatoeba.org/downloads and pass the file as INPUT"
        )
    file_name = next(f"{language.tatoeba_code}-eng.zip" for language in languages if language != ENGLISH)
    # The site updates its archives in place, so they have no fixed checksum.
    base_url = (mirror_url or MANYTHINGS_URL).rstrip("/")
    return _download_archive(base_url, file_name, subcommand="tatoeba", manual_source=f"{MANYTHINGS_URL}/")


def download_iwslt14(languages: tuple[Language, Language]) -> Path:
    """Return the cached 2014 German-English release, downloading fairseq's copy if necessary."""
    source, target = (language.short_code for language in languages)
    if {source, target} != {"de", "en"}:
        raise ConfigurationError(f"the IWSLT14 benchmark is de-en or en-de, not {source}-{target}")
    # fairseq's script gives no checksum for this archive.
    return _download_archive(IWSLT14_URL, "de-en.tgz")


def download_iwslt17(languages: tuple[Language, Language]) -> Path:
    """Return the cached 2017 release of one language pair, downloading it if necessary."""
    source, target = (language.short_code for language in languages)
    pair = f"{source}-{target}"
    if pair not in IWSLT17_SHA256:
        raise ConfigurationError(
            f"only {', '.join(IWSLT17_SHA256)} can be downloaded: get a release with {pair} from {WIT3_URL} "
            "and pass it as INPUT"
        )
    logger.info("Using the 2017 release. For Sato et al.'s smaller training set, pass the 2016 one as INPUT")
    return _download_archive(f"{IWSLT17_URL}/{source}/{target}", f"{pair}.tgz", sha256=IWSLT17_SHA256[pair])


def _download_archive(
    base_url: str,
    file_name: str,
    *,
    sha256: str | None = None,
    subcommand: str = "iwslt",
    manual_source: str = f"that URL or {WIT3_URL}",
) -> Path:
    """Return the path of a verified copy in the cache. The last two arguments are for the error message."""
    # pooch.os_cache would select another directory on macOS.
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fairseq-advreg"
    # Different sites may serve different versions under one file name.
    path = cache_directory / hashlib.sha256(base_url.encode()).hexdigest()[:12] / file_name
    url = f"{base_url}/{file_name}"

    def is_cached() -> bool:
        return path.is_file() and (compute_sha256(path) == sha256 if sha256 else is_valid_archive(path))

    if is_cached() and not get_staging_directory(path).exists():
        return path
    try:
        # pooch neither locks nor removes the temporary file of a killed process, so it writes to staging.
        with stage_path(path) as temporary_path:
            # Another process may have finished the download while this one waited for the lock.
            if not is_cached():
                logger.info("Downloading %s to %s", url, path)
                commit_staged_path(_retrieve_archive(url, sha256, temporary_path / file_name), path)
    except (OSError, ValueError) as error:
        raise DataError(
            f"cannot download {url} ({error}): get {file_name} from {manual_source} with a browser and "
            f"pass it as INPUT, as in `fairseq-advreg prepare {subcommand} {file_name} ...`"
        ) from error
    return path


def _retrieve_archive(url: str, sha256: str | None, path: Path) -> Path:
    pooch.get_logger().setLevel(logging.WARNING)  # Its INFO messages name the staging path.
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=2**16, headers=_HEADERS)
    pooch.retrieve(url, known_hash=sha256, fname=path.name, path=path.parent, downloader=downloader)
    if not sha256 and not is_valid_archive(path):
        raise DataError("the response is not a valid archive")
    return path

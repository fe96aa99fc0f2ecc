import io
import shutil
import tarfile

import pytest

from fairseq_advreg_tools.dataset import PreparedDataset
from fairseq_advreg_tools.fileio import read_lines
from fairseq_advreg_tools.pipeline import Pipeline
from fairseq_advreg_tools.readers import archive
from tests.tools.iwslt_releases import make_release_files, make_tgz, make_zip, write_files

DE_EN = "--source-lang", "de", "--target-lang", "en"
TRAIN = [(f"Wir sehen {n} Katzen.", f"Now we see {n} cats.") for n in range(50)]
TEST_DE, TEST_EN = (f"de-en/IWSLT16.TED.tst2013.de-en.{code}.xml" for code in ("de", "en"))
# Filters would drop these: copies of training pairs, a duplicate, a long pair and one with an empty side.
HELD_OUT = [
    *TRAIN[:5],
    TRAIN[4],
    ("Ja " * 199 + "ja", "Yes."),
    ("(Beifall)", ""),
    ("H&M <3 für 4.", "It’s H&M in the U.S."),
]


@pytest.fixture
def files():
    return make_release_files(TRAIN, HELD_OUT)


@pytest.fixture
def make_iwslt_arguments(tmp_path):
    """Return the arguments for a release given as files, or as the bytes of one archive."""

    def make_iwslt_arguments(contents, languages=DE_EN):
        directory = tmp_path / "my downloads"
        shutil.rmtree(directory, ignore_errors=True)
        if isinstance(contents, bytes):
            return "iwslt", write_files({"release": contents}, directory) / "release", *languages
        return "iwslt", write_files(contents, directory), *languages

    return make_iwslt_arguments


def read_raw_pairs(output_directory, split):
    return list(
        zip(*(read_lines(output_directory / "raw" / f"{split}.{code}") for code in ("de", "en")), strict=True)
    )


@pytest.mark.parametrize("year", [2016, 2017])
def test_sato_setup_filters_only_train(make_iwslt_arguments, run_prepare, output_directory, year):
    longest, too_long = (("Ja " * (words - 1) + "ja", "Yes.") for words in (50, 51))
    train = [*TRAIN, TRAIN[0], longest, ("<3 & so", "<3 &amp; so")]
    stdout = run_prepare(
        *make_iwslt_arguments(make_release_files([*train, too_long, ("", "Hm.")], HELD_OUT, year))
    )

    manifest = PreparedDataset(output_directory).manifest
    assert read_raw_pairs(output_directory, "train") == [*train[:-1], ("<3 & so", "<3 & so")]
    assert manifest.dropped["train"] == {"one side is empty": 1, "longer than 50 tokens": 1}
    assert [read_raw_pairs(output_directory, split) for split in ("valid", "test", "test1")] == [
        HELD_OUT[n:] for n in (1, 2, 3)
    ]
    assert manifest.sets == {"valid": "tst2012", "test": "tst2013", "test1": "tst2014"}
    assert (manifest.release, manifest.settings["bpe_merges"]) == (year, 16_000)
    assert read_lines(output_directory / "text/test.de")[0] == "Wir sehen 2 Katzen ."
    assert "7 test (tst2013), 6 test1 (tst2014)" in stdout


def test_iwslt14_setup_matches_fairseq_script(make_iwslt_arguments, run_prepare, output_directory):
    at_max_ratio, above_max_ratio = ("A b", "It’s"), ("A b c d e", "It’s")
    run_prepare(
        *make_iwslt_arguments(make_release_files([above_max_ratio, at_max_ratio, *TRAIN], HELD_OUT, 2014)),
        "--setup",
        "iwslt14",
    )

    def make_talk(number, pairs):
        return [(f"Title {number}",) * 2, (f"About <em>talk {number}",) * 2, *pairs]

    filtered = (
        make_talk(0, [at_max_ratio, *TRAIN[:23]]) + make_talk(1, TRAIN[23:48]) + make_talk(2, TRAIN[48:])
    )
    assert read_raw_pairs(output_directory, "valid") == [filtered[22], filtered[45]]
    assert read_raw_pairs(output_directory, "train") == filtered[:22] + filtered[23:45] + filtered[46:]
    assert read_raw_pairs(output_directory, "test") == [
        pair for start in range(5) for pair in HELD_OUT[start:]
    ]
    assert read_lines(output_directory / "text/train.en")[1:3] == [
        "about &amp; lt ; em &amp; gt ; talk 0",
        "it ’ s",
    ]
    assert read_lines(output_directory / "text/test.en")[-1] == "it &apos;s h &amp; amp ; m in the u.s ."
    assert Pipeline(output_directory).decode("it &apos;s &quot; fine &quot; .") == 'It\'s "fine".'


def test_packaging_does_not_change_input_identity(make_iwslt_arguments, files, run_prepare):
    other_direction = make_tgz(make_release_files(TRAIN[:9], HELD_OUT, codes=("en", "de")))
    nested = {
        "2016-01/texts/de/en/._de-en.tgz": "macOS metadata",
        "2016-01/texts/en/de/en-de.tgz": other_direction,
        "2016-01/texts/de/en/de-en.tgz": make_tgz(files),
        "2016-01/texts/fr/en/fr-en.tgz": "never opened",
    }
    resaved = {name: "\ufeff" + text.replace("\n", "\r\n\r\n") for name, text in files.items()}
    rewrapped = files | {TEST_DE: files[TEST_DE].replace("\n", "").replace(" sehen", "\n sehen")}
    assert "Wrote" in run_prepare(*make_iwslt_arguments(files))
    for contents in (
        make_tgz(files),
        make_zip(files),
        make_tgz(nested),
        make_zip(nested),
        nested | files,
        resaved,
        rewrapped,
    ):
        assert "already prepared" in run_prepare(*make_iwslt_arguments(contents))


def test_reverse_direction_uses_same_sample(make_iwslt_arguments, files, run_prepare, output_directory):
    samples = []
    for languages, size in ((DE_EN, 10), (("--source-lang", "en", "--target-lang", "de"), 20)):
        shutil.rmtree(output_directory, ignore_errors=True)
        run_prepare(*make_iwslt_arguments(files, languages), "--train-size", size, "--words")
        samples.append(set(read_raw_pairs(output_directory, "train")))
    assert [len(sample) for sample in samples] == [10, 20]
    assert set(TRAIN[:10]) != samples[0] < samples[1] < set(TRAIN)
    assert (output_directory / "bin/test1.en-de.de.bin").exists()


def make_edit(name, old, new):
    return lambda files: files | {name: files[name].replace(old, new, 1)}


def flip_crc_bit(files):
    data = make_tgz(files)
    return data[:-6] + bytes([data[-6] ^ 1]) + data[-5:]


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (make_edit(TEST_EN, '<seg id="2"> Now we see 3 cats. </seg>', ""), "segment 2 of talk 0 where"),
        (make_edit(TEST_EN, "</seg>", ""), "segment 1 of talk 0 has no </seg>"),
        (make_edit(TEST_EN, "</mteval>", ""), "truncated"),
        (make_edit("de-en/train.tags.de-en.en", "Now we see 3 cats.\n", ""), "differ in length"),
        (make_edit("de-en/train.tags.de-en.en", "<talkid>1</talkid>", "Hello."), "misaligned"),
        (lambda files: files | {TEST_EN: "<html>Not found</html>"}, "no <seg>"),
        (lambda files: {name: files[name] for name in files if name != TEST_DE}, "no IWSLT16.TED.tst2013"),
        (lambda files: {name: files[name] for name in files if "tags" not in name}, "no train.tags.de-en"),
        (
            lambda files: files | {"b.tgz": make_tgz(make_release_files(TRAIN[1:], HELD_OUT))},
            "differ: pass only one",
        ),
        (lambda files: files | make_release_files(TRAIN, HELD_OUT, 2017), "releases 2016 and 2017"),
        (lambda files: make_release_files(TRAIN, HELD_OUT, 2014), "--setup iwslt14"),
        (lambda files: make_tgz(files)[:-200], "cannot unpack"),
        (flip_crc_bit, "CRC"),
        (lambda files: b"<html>Sign in</html>", "not a zip or tar archive"),
        (
            lambda files: make_tgz(
                {"a.zip": make_zip({"b.tgz": make_tgz({"c.tgz": make_tgz({"d.tgz": make_tgz(files)})})})}
            ),
            "4 deep",
        ),
    ],
)
def test_corrupt_release_is_rejected(
    make_iwslt_arguments, files, run_expecting_error, output_directory, corrupt, cause
):
    assert cause in run_expecting_error(*make_iwslt_arguments(corrupt(files)))
    assert not output_directory.exists()


def test_iwslt14_setup_rejects_other_releases(make_iwslt_arguments, files, run_expecting_error):
    assert "needs the 2014 release" in run_expecting_error(*make_iwslt_arguments(files), "--setup", "iwslt14")


def test_unpacked_size_is_limited(make_iwslt_arguments, files, run_expecting_error, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 10**5)
    assert "more than 100,000 bytes" in run_expecting_error(
        *make_iwslt_arguments(make_tgz({"filler": bytes(10**5)} | files))
    )


def test_archive_member_paths_and_links_are_ignored(
    make_iwslt_arguments, files, run_prepare, run_expecting_error, tmp_path
):
    run_prepare(
        *make_iwslt_arguments(
            make_tgz({f"{tmp_path}/../{tmp_path.name}/{name}": text for name, text in files.items()})
        )
    )
    assert {path.name for path in tmp_path.iterdir()} == {"my downloads", "my runs"}

    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar_file:
        for name in files:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, str(write_files(files, tmp_path / "elsewhere") / name)
            tar_file.addfile(link)
    assert "no train.tags" in run_expecting_error(*make_iwslt_arguments(buffer.getvalue()))


def test_declared_entities_are_not_expanded(make_iwslt_arguments, files, run_prepare, output_directory):
    declared = '<!DOCTYPE mteval [<!ENTITY a "ha"><!ENTITY b "&a;&a;&a;">]><mteval>'
    files[TEST_EN] = (
        files[TEST_EN].replace("<mteval>", declared).replace("2 cats", f"&b; R&D &#{'1' * 5000};")
    )
    run_prepare(*make_iwslt_arguments(files))
    assert read_lines(output_directory / "raw/test.en")[0] == f"Now we see &b; R&D &#{'1' * 5000};."


def test_like_inherits_original_test_set_names(make_iwslt_arguments, run_prepare, output_directory):
    run_prepare(*make_iwslt_arguments(make_release_files(TRAIN, TRAIN[:9])))
    raw = output_directory.rename(output_directory.with_name("real")) / "raw"
    splits = "--train", raw / "train", "--valid", raw / "test1", "--test", raw / "test", raw / "test1"
    run_prepare("text", *splits, *DE_EN, "--like", raw.parent, "--keep-overlap")
    assert PreparedDataset(output_directory).manifest.sets == {"test": "tst2013", "test1": "tst2014"}

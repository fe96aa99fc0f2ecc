"""The default pipeline restores every sentence exactly."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_advreg_tools.cli.main import main
from fairseq_advreg_tools.pipeline import Pipeline
from fairseq_advreg_tools.preparation.binarizer import load_dictionary
from fairseq_advreg_tools.text.languages import get_language
from fairseq_advreg_tools.text.normalization import normalize_text
from fairseq_advreg_tools.text.reversible import ReversibleTokenizer

SENTENCES = [
    "Ng'ombe wawili wanakula.",
    "Mba'éichapa reime ko'ág̃a?",
    "See https://example.org/a?b=1&c=%20#d, or mail A.B@example.org (now)!",
    'iPhone, NASA and McDonald\'s: "yes" , no…',
    "İstanbul'da IŞIK, ılık. Straße ǅ ΟΔΟΣ",
    "यह एक वाक्य है। ठीक है?",
    "مرحبا، كيف حالك؟",
    "今天天气很好，我们去公园吧。",
    "「はい」と彼は言った。",
    "ภาษาไทยไม่มีช่องว่าง ระหว่างคำ",
    "ខ្ញុំ\u200bស្រលាញ់អ្នក។",
    "« Qu'est-ce que c'est ? » 3,50 € ; 10 %",
    "&lt;sp&gt;Ko: « Aw » &amp; &#39;&GT; &x",
    "a@@ b @@ <unk> </s> <pad> x</w> ▁y",
    "￭ ␣a a￭ ⇧ ⇪x ⇩ ⎋0 \U000f0001 👩\u200d👧",
]
FRAGMENTS = sorted({word for sentence in SENTENCES for word in sentence.split()} | set("'\".,-@ <>￭␣⇧⎋İıΣß"))
CHARACTERS = st.characters(exclude_categories=["Cs"], exclude_characters="\0")
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.just(" ") | CHARACTERS, max_size=25).map("".join)


@pytest.fixture(scope="module", params=["en", "tr", "fr"])
def pipeline(request, tmp_path_factory):
    """The training text has a few of the characters, so the others are encoded as bytes."""
    directory, code = tmp_path_factory.mktemp("reversible"), request.param
    for language in ("qaa", code):
        lines = [f"The cat {number} sees Tom, I think." for number in range(20)] + SENTENCES[:5]
        (directory / f"all.{language}").write_text("\n".join(lines), encoding="utf-8")
    splits = [f"--{split}={directory / 'all'}" for split in ("train", "valid", "test")]
    flags = f"--source-lang qaa --target-lang {code} --keep-overlap --skip-input-checks"
    main(["prepare", "text", *splits, *flags.split(), f"--out={directory / 'data'}"])
    pipeline = Pipeline(directory / "data")
    pipeline.dictionary = load_dictionary(pipeline.dataset.get_dictionary_path(code))
    return pipeline


def assert_restored(pipeline, text):
    dictionary = pipeline.dictionary
    indices = [dictionary.index(token) for token in pipeline.encode(text, "target").split()]
    assert min(indices, default=dictionary.nspecial) >= dictionary.nspecial
    assert pipeline.decode(" ".join(dictionary[index] for index in indices)) == normalize_text(text)


def test_sentences_of_many_scripts_are_restored(pipeline):
    for sentence in SENTENCES:
        assert_restored(pipeline, sentence)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(TEXTS)
def test_any_text_is_restored(pipeline, text):
    assert_restored(pipeline, text)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_hypothesis_decodes_to_one_line(pipeline, data):
    tokens = data.draw(st.lists(st.sampled_from([*pipeline.dictionary.symbols[4:], "⇧", "⇪", "￭", "␣"])))
    assert "\n" not in pipeline.decode(" ".join(tokens))


def test_predictable_case_has_no_marker(pipeline):
    assert pipeline.tokenize("The cat sees Tom.", "target") == "the cat sees tom ."
    assert pipeline.tokenize("the Cat sees TOM.", "target") == "⇩ the ⇧ cat sees ⇪ tom ."


@pytest.mark.parametrize(
    ("code", "sentence", "expected"),
    [
        ("en", 'He said, "don\'t (ever)!"', 'He said , " don \'t ( ever ) ! "'),
        ("fr", "L'homme dit : « oui » !", "L' homme dit : « oui » !"),
        ("zh", "你好，世界。", "你好 ， 世界 。"),
        ("en", "a , b+c", "a ␣, b ￭+￭ c"),
    ],
)
def test_only_unusual_spacing_has_markers(code, sentence, expected):
    assert ReversibleTokenizer(get_language(code)).tokenize(sentence) == expected

import random

import pytest

from fairseq_advreg_tools.text.languages import get_language
from fairseq_advreg_tools.text.tokenization import CachingMosesTokenizer, make_detokenizer, make_tokenizer


@pytest.mark.parametrize(
    ("code", "sentence", "tokens"),
    [
        ("eng", 'Mr. Li isn\'t "well-off" & fine.', 'Mr. Li isn \'t " well-off " & fine .'),
        ("fra", "L'eau coule.", "L' eau coule ."),
        ("kor", "물을 마셔요!", "물을 마셔요 !"),
        ("mar", "वाऱ्\u200dयाचा वेग किती?", "वाऱ्\u200dयाचा वेग किती ?"),
        ("tha", "น้ำดื่ม ที่นี่", "น้ำดื่ม ที่นี่"),
        ("pes", "می\u200cخواهم!", "می\u200cخواهم !"),
        ("yor", "ọ̀rọ̀.", "ọ̀rọ̀ ."),
    ],
)
def test_moses_tokenizer_matches_known_values(code, sentence, tokens):
    assert make_tokenizer("moses", get_language(code))(sentence) == tokens


@pytest.mark.parametrize(
    ("code", "sentence"),
    [("de", "Er: »Ja, gut.« Und »nein«?"), ("en", "A “fine” day."), ("fr", "Un « oui » !")],
)
def test_detokenizer_restores_quotation_marks(code, sentence):
    tokenize, detokenize = (make("moses", get_language(code)) for make in (make_tokenizer, make_detokenizer))
    assert detokenize(tokenize(sentence)) == sentence


def test_none_tokenizer_splits_only_reserved_symbols():
    tokenize = make_tokenizer("none", get_language("en"))
    assert tokenize("it &apos;s a@b.c, <b> @-@") == "it &apos;s a@b.c, <b> @-@"
    assert tokenize("a@@ <PAD> x</s>") == "a @ @ < PAD > x < / s >"


@pytest.mark.parametrize("code", ["en", "fr", "de", "ko"])
def test_phrase_cache_does_not_change_tokenization(code):
    moses, rng = CachingMosesTokenizer(get_language(code), perl_compatible=False), random.Random(0)
    fragments = [*"aAsé물水1.,'\"`-&«", "Mr", "No", "u.s", "..", *" " * 8]
    for _ in range(1500):
        sentence = " ".join("".join(rng.choices(fragments, k=rng.randrange(16))).split())
        assert moses.tokenize(sentence) == moses.tokenize_uncached(sentence)


@pytest.mark.parametrize("tokenizer_name", ["moses", "moses-escaped"])
@pytest.mark.parametrize(
    ("code", "sentence"),
    [
        ("tr", "Tom'u ve Mary'yi 2013'te gördüm."),
        ("de", "Wie geht's, sagte 'Tom' leise."),
        ("en", "I don’t leave at 8:00."),
        ("en", 'And that was all."'),
    ],
)
def test_detokenizer_inverts_tokenizer(tokenizer_name, code, sentence):
    tokenize, detokenize = (
        make(tokenizer_name, get_language(code)) for make in (make_tokenizer, make_detokenizer)
    )
    assert detokenize(tokenize(sentence)) == sentence

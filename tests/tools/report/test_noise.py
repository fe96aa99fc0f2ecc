import pytest

from fairseq_advreg_tools.report.noise import NOISE_TYPES, NoiseConfig, add_noise

SENTENCES = [f"Tom, who isn't {number} yet, reads a long book." for number in range(500)]


@pytest.mark.parametrize("noise_type", NOISE_TYPES)
def test_noise_is_determined_by_seed(noise_type):
    first, repeated, other = (
        [add_noise(sentence, noise_type, NoiseConfig(0.3, seed)) for sentence in SENTENCES]
        for seed in (1, 1, 2)
    )
    assert first == repeated != other


def test_typos_follow_rate_and_skip_numbers():
    pairs = [
        pair
        for sentence in SENTENCES
        for pair in zip(
            sentence.split(), add_noise(sentence, "typos", NoiseConfig(0.2, 1)).split(), strict=True
        )
    ]
    assert sum(old != new for old, new in pairs) == pytest.approx(0.2 * 8 * 500, rel=0.1)
    assert all(abs(len(old) - len(new)) <= 1 for old, new in pairs)
    assert all(old == new for old, new in pairs if old.isdecimal())


@pytest.mark.parametrize("sentence", ["나는 책을 읽는다", "मैं किताब पढ़ता हूँ", "I aa"])
def test_typo_changes_word_within_its_script(sentence):
    for seed in range(30):
        noisy = add_noise(sentence, "typos", NoiseConfig(1, seed))
        assert set(noisy) <= set(sentence)
        assert all(old != new for old, new in zip(sentence.split(), noisy.split(), strict=True))


def test_drops_keep_punctuation_and_one_word():
    assert {add_noise("Go home!", "drops", NoiseConfig(1, seed)) for seed in range(20)} == {"Go !", "home!"}
    kept = sum("book" in add_noise(sentence, "drops", NoiseConfig(0.2, 1)) for sentence in SENTENCES)
    assert kept == pytest.approx(400, rel=0.05)


def test_swaps_move_words_by_at_most_one_position():
    assert add_noise("One, two isn't four five.", "swaps", NoiseConfig(1, 1)) == "two, One four isn't five."


@pytest.mark.parametrize("noise_type", NOISE_TYPES)
def test_sentence_without_words_is_unchanged(noise_type):
    assert add_noise("...", noise_type, NoiseConfig(1, 1)) == "..."


@pytest.mark.parametrize("noise_type", NOISE_TYPES)
def test_escaped_punctuation_is_unchanged(noise_type):
    noisy = add_noise("&quot; tom &apos;s book &#91; here", noise_type, NoiseConfig(1, 1))
    assert [entity for entity in ("&quot;", "&apos;", "&#91;") if entity in noisy] == [
        "&quot;",
        "&apos;",
        "&#91;",
    ]

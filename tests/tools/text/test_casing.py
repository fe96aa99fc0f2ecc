import pytest
from sacremoses import MosesTruecaser

from fairseq_advreg_tools.text.casing import Truecaser, capitalize, learn_truecasing_model, lowercase
from fairseq_advreg_tools.text.languages import get_language


@pytest.mark.parametrize(
    ("code", "text", "lower"),
    [
        ("tr", "İyi IŞIK", "iyi ışık"),
        ("aze_Latn", "İl QIZ", "il qız"),
        ("eng", "I saw İzmir", "i saw izmir"),
    ],
)
def test_lowercase_follows_language_rules(code, text, lower):
    assert lowercase(text, get_language(code)) == lower


def test_truecaser_distinguishes_dotted_and_dotless_i():
    turkish = get_language("tur")
    truecase = Truecaser(
        learn_truecasing_model(["Bu iyi , ılık ve ilik .", "O İzmir ve Irak ."], turkish), turkish
    ).truecase
    cased = [truecase(word) for word in ("İyi", "Ilık", "İlik", "İzmir", "Irak")]
    assert cased == ["iyi", "ılık", "ilik", "İzmir", "Irak"]


def test_truecasing_model_is_compatible_with_moses(tmp_path):
    model = list(
        learn_truecasing_model(["So I may go in May .", "Then Tom may see the sea ."], get_language("en"))
    )
    truecase = Truecaser(model, get_language("en")).truecase
    assert truecase('" May I go in May ? The Unseen Tom') == '" may I go in May ? the Unseen Tom'
    (tmp_path / "model").write_text("\n".join(model))
    assert MosesTruecaser(str(tmp_path / "model")).truecase("May tom go") == ["may", "Tom", "go"]


def test_capitalize_keeps_turkish_dot():
    assert capitalize('" iyi . ılık !', get_language("tr")) == '" İyi . Ilık !'

import pytest
from sacrebleu.metrics import BLEU

from fairseq_advreg_tools.evaluation.metrics import choose_bleu_tokenizer, compute_sentence_chrf3


@pytest.mark.parametrize(
    ("hypothesis", "reference", "score"),
    [
        ("the cat sat", "the cat sat", 100),
        ("thecat sat", "the catsat", 100),
        ("", "the cat sat", 0),
        ("tac", "cat", 0),
        ("cat", "cat", 40),  # it has no 4-, 5- or 6-grams
        # Precision 1, and recall 2/5 and 1/4: F3 = 10 R / (9 + R).
        ("abc", "abcdef", 20 * (4 / 9.4 + 2.5 / 9.25)),
        # Recall 1, and precision 2/5 and 1/4: F3 = 10 P / (9 P + 1).
        ("abcdef", "abc", 20 * (4 / 4.6 + 2.5 / 3.25)),
    ],
)
def test_chrf3_matches_known_values(hypothesis, reference, score):
    assert compute_sentence_chrf3(hypothesis, reference) == pytest.approx(score)


@pytest.mark.parametrize(
    ("reference", "expected", "expected_if_tokenized"),
    [
        ("The train leaves at noon .", "13a", "none"),
        ("The sign says 出口 above the door .", "13a", "none"),
        ("기차는 정오에 서울에서 출발합니다 .", "13a", "none"),
        ("ट्रेन दोपहर को निकलती है ।", "13a", "none"),
        ("火车中午出发。", "zh", "zh"),
        ("他每天都用 Python 和 JavaScript 编写程序 。", "zh", "zh"),
        ("火车 中午 从 北京 出发 。", "zh", "none"),
        ("電車は正午に出発します。", "char", "char"),
        ("電車 は 正午 に 出発 し ます 。", "char", "none"),
        ("รถไฟออกตอนเที่ยง", "char", "char"),
        ("รถไฟ ออก ตอน เที่ยง", "char", "none"),
        ("រថភ្លើងចេញនៅថ្ងៃត្រង់។", "char", "char"),
        ("ລົດໄຟອອກຕອນທ່ຽງ", "char", "char"),
        ("ရထားက နေ့လယ်မှာ ထွက်မယ်။", "char", "char"),
        ("ང་བོད་སྐད་སློབ་ཀྱི་ཡོད།", "char", "char"),
    ],
)
def test_bleu_tokenizer_scores_exact_translation_100(reference, expected, expected_if_tokenized):
    for is_tokenized, expected_name in ((False, expected), (True, expected_if_tokenized)):
        name = choose_bleu_tokenizer([reference], is_tokenized)
        assert name == expected_name
        assert BLEU(tokenize=name).corpus_score([reference], [[reference]]).score == pytest.approx(100)

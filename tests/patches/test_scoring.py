"""Validation BLEU, and the references of fairseq-generate."""

from types import SimpleNamespace

import pytest
from fairseq.data import LanguagePairDataset
from fairseq.scoring.bleu import SacrebleuConfig, SacrebleuScorer
from fairseq.tasks.translation import TranslationConfig, TranslationTask

from fairseq_advreg.tasks.lac import LacConfig, LacTask
from tests.helpers import factories

CHINESE = ["我们@@ 明天@@ 去学校。", "他喜欢@@ 喝热茶。", "OK@@ AY"]
THAI = ["พรุ่งนี้เรา@@ ไปโรงเรียน", "เขาชอบ@@ ดื่มชาร้อน", "OK@@ AY"]
ENGLISH = ["we go to sch@@ ool tomorrow .", "he likes hot tea ."]


def score_references(task_class, config, references):
    """Return the BLEU statistics of each reference, as its own batch and its own translation."""
    dictionary = factories.create_dictionary(" ".join(references).split())
    task = task_class(config, dictionary, dictionary)
    tokens = [dictionary.encode_line(reference).long() for reference in references]
    sizes = [len(sentence) for sentence in tokens]
    task.datasets["valid"] = LanguagePairDataset(tokens, sizes, dictionary, tokens, sizes, dictionary)
    task.tokenizer = None
    task.inference_step = lambda _generator, _models, sample: [[{"tokens": sample["target"][0]}]]
    samples = [{"target": sentence[None]} for sentence in reversed(tokens)]
    return [task._inference_with_bleu(SimpleNamespace(), sample, None) for sample in samples][::-1]


@pytest.mark.parametrize(
    ("task_class", "config_class"), [(TranslationTask, TranslationConfig), (LacTask, LacConfig)]
)
@pytest.mark.parametrize(
    ("references", "expected_lengths"), [(CHINESE, [8, 7, 1]), (THAI, [21, 16, 4]), (ENGLISH, [6, 5])]
)
def test_exact_translation_scores_100_with_one_tokenizer(
    task_class, config_class, references, expected_lengths
):
    scores = score_references(task_class, config_class(eval_bleu_remove_bpe="@@ "), references)
    assert scores[0].score == pytest.approx(100)
    assert [score.ref_len for score in scores] == expected_lengths


def test_subword_markers_are_not_scored_as_characters():
    assert score_references(TranslationTask, TranslationConfig(), CHINESE)[0].ref_len == 8


def test_unknown_word_in_reference_is_one_token():
    scorer = SacrebleuScorer(SacrebleuConfig())
    scorer.add_string("we met <<unk>> there.", "we met <unk> there.")
    assert "ref_len = 5" in scorer.result_string()

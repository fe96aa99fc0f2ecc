import io
import random
from collections import Counter

import pytest
from subword_nmt.learn_bpe import learn_bpe

from fairseq_advreg_tools.text.bpe import compute_default_merge_count, learn_bpe_codes


@pytest.mark.parametrize(("tokens", "merges"), [(25_000, 1500), (90_000, 2000), (10**9, 16_000)])
def test_default_merge_count_matches_known_values(tokens, merges):
    assert compute_default_merge_count(tokens) == merges


def test_merges_match_subword_nmt_without_ties():
    counts = Counter({"low": 5000, "lower": 211, "newest": 1307, "widest": 89, "𐀀𐀁": 3, "once": 1, "a": 7})
    counts += Counter(
        {"west": 17, "lo": 40, "new": 401, "dest": 29, "ne": 13, "wer": 57, "wi": 11, "best": 6, "wit": 4}
    )
    expected = io.StringIO()
    learn_bpe([f"{word} {count}" for word, count in counts.items()], expected, 100, is_dict=True)
    assert learn_bpe_codes(counts, 100) == expected.getvalue().splitlines()
    assert learn_bpe_codes(counts, 3) == expected.getvalue().splitlines()[:4]


def test_tied_merges_have_deterministic_order():
    words = [first + second for first in "abcdef" for second in "uvwxyz"]
    orders = (random.Random(seed).sample(words, len(words)) for seed in range(5))
    (codes,) = {tuple(learn_bpe_codes(Counter(order * 2), 20)) for order in orders}
    assert len(codes) == 21

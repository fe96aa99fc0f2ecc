import pytest
import torch

from fairseq_advreg.adversary.wasserstein import ConditionedCritic, compute_estimate_and_penalty
from fairseq_advreg.criterions.critic_trainer import CriticBatch, CriticTrainer
from fairseq_advreg.models.critic import Critic, CriticConfig, PackedSequenceIndex
from fairseq_advreg.ops.packing import pack_tokens
from tests.helpers import factories


def create_index(source_lengths, target_lengths):
    grids = [torch.arange(lengths.max()) < lengths[:, None] for lengths in (source_lengths, target_lengths)]
    source, target = (pack_tokens(grid, grid, grid.size(1)) for grid in grids)
    return PackedSequenceIndex.create(source, target, source_lengths > 0, row_count=None)


def test_penalty_matches_closed_form_for_linear_critic():
    # D(v) = sum_t v_t E w, so every token's gradient is E w, and a sentence's norm is sqrt(length) |E w|.
    torch.manual_seed(0)
    embedding, w, lengths = torch.randn(7, 4).requires_grad_(), torch.randn(4), torch.tensor([1, 3, 2])
    sentence_index = torch.repeat_interleave(lengths)
    critic = ConditionedCritic(
        embedding, sentence_index, lambda rows: torch.zeros(3).index_add(0, sentence_index, rows @ w)
    )
    real, fake = torch.randint(7, (6,)), torch.randn(6, 7).softmax(1)
    estimates, penalties = compute_estimate_and_penalty(critic, real, fake, torch.rand(3))

    token_scores = embedding @ w
    torch.testing.assert_close(penalties, (lengths.sqrt() * token_scores.norm() - 1) ** 2)
    torch.testing.assert_close(estimates.sum(), (token_scores[real] - fake @ token_scores).sum())


@pytest.mark.parametrize("moved_mass", [0.3, 0.8])
def test_estimate_approaches_known_wasserstein_distance(moved_mass):
    # real is token 0 twice. fake gives token 1 probability moved_mass, at distance moved_mass x sqrt(2 x 2).
    torch.manual_seed(0)
    trainer = CriticTrainer(Critic(1, 4, CriticConfig(blocks=1)), 150, penalty_weight=20, learning_rate=1e-4)
    lengths, zeros = torch.full((16,), 2), torch.zeros(32, dtype=torch.long)
    fake = torch.tensor([1 - moved_mass, moved_mass, 0, 0]).expand(32, 4)
    trainer.batches = [CriticBatch(torch.arange(16), create_index(lengths, lengths), zeros, zeros, fake)]
    assert trainer.update(seed=0)["wasserstein"] == pytest.approx(2 * moved_mass, rel=0.1)


def compute_scores(critic, pairs):
    sources, targets = zip(*pairs, strict=True)
    index = create_index(*(torch.tensor([len(sentence) for sentence in side]) for side in (sources, targets)))
    return critic.condition(torch.cat(sources), index).score(torch.cat(targets))


@pytest.mark.parametrize("norm", ["layer", "none", "batch"])
def test_score_depends_on_other_sentences_only_with_batch_norm(norm):
    torch.manual_seed(0)
    critic = Critic(9, 9, CriticConfig(norm=norm)).double()
    pairs = [tuple(torch.randint(9, (n,)) for n in lengths) for lengths in [(2, 5), (1, 1), (700, 3), (4, 4)]]
    batched = compute_scores(critic, pairs)
    separate = torch.cat([compute_scores(critic, pairs[:2]), compute_scores(critic, pairs[2:])])
    assert torch.allclose(batched, separate) == (norm != "batch")


def test_score_depends_on_source_and_token_order():
    torch.manual_seed(0)
    a, b = torch.tensor([1, 2, 3]), torch.tensor([3, 2, 1])
    assert compute_scores(Critic(9, 9, CriticConfig()), [(a, a), (b, a), (a, b)]).diff().abs().min() > 1e-4


def test_score_is_independent_of_padding():
    task, model, criterion, _ = factories.build_lac()
    task.critic_trainer.is_trained = True

    def compute_estimate(ids, **padding):
        return criterion(model.eval(), factories.create_batch(ids, **padding))[2]["wasserstein"].item()

    expected = sum(compute_estimate([id]) for id in range(4))
    assert compute_estimate(range(4)) == pytest.approx(expected)
    assert compute_estimate(range(4), left_pad_source=False, left_pad_target=True) == pytest.approx(expected)

"""Directions and norms of the perturbations, in float64."""

import pytest
import torch

from benchmarks.textbook.perturbations import TextbookPerturbations
from fairseq_advreg.adversary.perturbation import EmbeddingOutput, PerturbationNorm
from tests.helpers import factories


def compute_cosine(a, b):
    return torch.cosine_similarity(a.flatten(), b.flatten(), dim=0).item()


@pytest.mark.parametrize("side", ["enc", "dec"])
@pytest.mark.parametrize("architecture", ["shared-transformer", "lstm", "lightconv", "fconv"])
def test_advt_direction_matches_finite_differences(recorded_perturbation, monkeypatch, architecture, side):
    monkeypatch.setattr("fairseq.utils.softmax", lambda x, dim, **_: x.softmax(dim))  # in float64
    task, model = factories.build_model(architecture)
    sample = factories.create_batch([0])
    factories.run_train_step(
        task, model, factories.create_criterion("adv_ce", task, adv_position=side), sample
    )
    r = recorded_perturbation.r[side]

    with torch.no_grad():
        textbook = TextbookPerturbations(model, sample, factories.create_config())
        step_size = 1e-6 if "transformer" in architecture else 1e-3  # the others round softmaxes to fp32
        steps = step_size * torch.eye(r.numel(), dtype=r.dtype).view(-1, *r.shape)
        positive_losses, negative_losses = (
            torch.stack([textbook.compute_loss(textbook.forward({side: sign * step})[0]) for step in steps])
            for sign in (1, -1)
        )
    assert compute_cosine(r, positive_losses - negative_losses) > 0.99999


@pytest.mark.parametrize("side", ["enc", "dec"])
@pytest.mark.parametrize("architecture", ["transformer", "lstm", "fconv"])
def test_vat_direction_converges_to_top_eigenvector(recorded_perturbation, architecture, side):
    task, model = factories.build_model(architecture)
    sample = factories.create_batch([0])
    directions = {}
    for iterations in (0, 40):
        vat = factories.create_criterion(
            "vat_kl", task, adv_position=side, vat_xi=1e-5, vat_iterations=iterations
        )
        factories.run_train_step(task, model, vat, sample)
        directions[iterations] = recorded_perturbation.r[side]

    # At r = 0 the Hessian of KL(p, p(r)) is J^T diag(p) J, where J is the Jacobian of log p.
    with torch.no_grad():
        textbook = TextbookPerturbations(model, sample, factories.create_config())
        shape = recorded_perturbation.r[side].shape
        steps = 1e-6 * torch.eye(shape.numel(), dtype=torch.float64).view(-1, *shape)
        jacobian = torch.stack(
            [(textbook.forward({side: s})[0] - textbook.forward({side: -s})[0]).flatten() for s in steps]
        )
        hessian = jacobian * textbook.clean_log_probs.exp().flatten() @ jacobian.T
    top_eigenvector = torch.linalg.eigh(hessian).eigenvectors[:, -1]
    assert abs(compute_cosine(directions[0], top_eigenvector)) < 0.8
    assert abs(compute_cosine(directions[40], top_eigenvector)) > 0.999


@pytest.mark.parametrize("name", factories.CRITERIONS)
@pytest.mark.parametrize("architecture", factories.ARCHITECTURES)
def test_perturbation_is_independent_of_padding_and_other_sentences(
    recorded_perturbation, architecture, name
):
    def compute_sentence_perturbation(ids, left_pad):
        task, model = factories.build_model(architecture)
        sample = factories.create_batch(ids, left_pad_source=left_pad)
        factories.run_train_step(task, model, factories.create_criterion(name, task), sample)
        row = sample["id"].tolist().index(1)
        for side, is_token in recorded_perturbation.is_token.items():
            assert not recorded_perturbation.r[side][~is_token].any()
        return torch.cat(
            [
                recorded_perturbation.r[side][row, is_token[row]]
                for side, is_token in recorded_perturbation.is_token.items()
            ]
        )

    expected = compute_sentence_perturbation([1], left_pad=True)
    for ids, left_pad in [([0, 1, 3], True), ([0, 1, 3], False), ([1, 2, 5], True)]:
        assert factories.compute_relative_error(compute_sentence_perturbation(ids, left_pad), expected) < 1e-4


def test_relative_norm_scales_with_length_and_embedding_norm():
    def compute_norm(length, row_norm):
        vectors = torch.full((1, length, 4), row_norm / 2)
        lookups = {"enc": EmbeddingOutput.from_padded(vectors, torch.ones(1, length, dtype=torch.bool))}
        return (
            PerturbationNorm(0.1, relative=True)
            .scale_direction({"enc": torch.randn(1, length, 4)}, lookups)["enc"]
            .norm()
            .item()
        )

    assert [compute_norm(1, 1), compute_norm(16, 1), compute_norm(16, 20)] == pytest.approx([0.1, 0.4, 8])

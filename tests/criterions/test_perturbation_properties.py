"""Property tests of perturbations on generated batches."""

from dataclasses import dataclass

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_advreg.adversary.perturbation import (
    EmbeddingOutput,
    PerturbationNorm,
    create_noise_tables,
    select_noise,
)

deterministic = settings(derandomize=True, deadline=None, max_examples=100, database=None)
norms = st.builds(PerturbationNorm, st.just(0.0) | st.floats(1e-3, 10), st.booleans())


@dataclass
class Batch:
    lengths: list
    width: int
    left_padded: bool
    dtype: torch.dtype
    seed: int

    def create_padded_values(self, offset, padding):
        """Return a (batch, time, width) tensor in which each sentence's values depend only on its length."""
        values = torch.full((len(self.lengths), max(self.lengths), self.width), padding)
        for row, length in enumerate(self.lengths):
            generator = torch.Generator().manual_seed(self.seed + offset + length)
            values[row, self.is_token[row]] = torch.randn(length, self.width, generator=generator)
        return values

    @property
    def is_token(self):
        is_token = torch.arange(max(self.lengths)) < torch.tensor(self.lengths).unsqueeze(1)
        return is_token.flip(1) if self.left_padded else is_token

    @property
    def lookups(self):
        return {
            "enc": EmbeddingOutput.from_padded(
                self.create_padded_values(0, padding=7.0).to(self.dtype), self.is_token
            )
        }

    @property
    def direction(self):
        return self.create_padded_values(100, padding=torch.nan)

    def compute_perturbation(self, norm, scale=1.0):
        return norm.scale_direction({"enc": scale * self.direction}, self.lookups)["enc"]


batches = st.builds(
    Batch,
    st.lists(st.integers(1, 12), min_size=1, max_size=5),
    st.integers(1, 16),
    st.booleans(),
    st.sampled_from([torch.float16, torch.bfloat16, torch.float32]),
    st.integers(0, 10**6),
)


@deterministic
@given(batches, norms)
def test_perturbation_has_stated_norm_and_direction_outside_padding(batch, norm):
    r = batch.compute_perturbation(norm)
    assert r.dtype == torch.float32 and not r[~batch.is_token].any()
    for row, tokens in enumerate(batch.is_token):
        reference_norm = batch.lookups["enc"].vectors[row, tokens].float().norm() if norm.relative else 1
        direction = batch.direction[row, tokens]
        torch.testing.assert_close(
            r[row, tokens], norm.epsilon * reference_norm * direction / direction.norm()
        )


@deterministic
@given(batches, norms, st.integers(-30, 30))
def test_perturbation_is_independent_of_loss_scale(batch, norm, exponent):
    torch.testing.assert_close(
        batch.compute_perturbation(norm, 10.0**exponent), batch.compute_perturbation(norm)
    )


@deterministic
@given(batches, norms)
def test_perturbation_propagates_zero_and_overflowed_gradients(batch, norm):
    assert not batch.compute_perturbation(norm, 0.0).any()
    assert batch.compute_perturbation(norm, torch.inf).isnan().flatten(1).any(dim=1).all()


@deterministic
@given(batches, st.integers(0, 10**7))
def test_noise_is_independent_of_padding_and_other_sentences(batch, first_id):
    ids = first_id + torch.arange(len(batch.lengths))
    tables = create_noise_tables({"enc": batch.width}, batch.seed, torch.zeros(()))
    batched_noise = select_noise(tables, batch.lookups, ids)["enc"]
    for row, length in enumerate(batch.lengths):
        single_batch = Batch([length], batch.width, False, batch.dtype, batch.seed)
        noise = select_noise(tables, single_batch.lookups, ids[row : row + 1])["enc"]
        assert torch.equal(batched_noise[row, batch.is_token[row]], noise[0])

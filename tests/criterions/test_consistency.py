"""The two-sided KL gradient, token cutoff and the sampled direction, in each step."""

import pytest
import torch

from fairseq_advreg.adversary.losses import sample_labels
from fairseq_advreg.adversary.perturbation import EmbeddingOutput, draw_cutoff_masks
from tests.helpers import factories
from tests.helpers.oracle import check_step

SIMCUT = {"adv_epsilon": 0, "adv_cutoff": 0.3, "adv_weight": 3, "vat_gradient": "both"}
OBJECTIVES = {
    "simcut": ("vat", SIMCUT),
    "random": ("vat", SIMCUT | {"adv_epsilon": 0.2, "vat_iterations": 0}),
    "probe": ("vat", SIMCUT | {"adv_epsilon": 0.2, "adv_position": "dec"}),
    "sampled": ("vat", SIMCUT | {"adv_epsilon": 0.2, "vat_direction": "sampled"}),
    "sampled-one-sided": ("both", {"vat_direction": "sampled"}),
    "advt": ("advt", SIMCUT | {"adv_epsilon": 0.2, "adv_kl_weight": 2}),
}


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(
    ("architecture", "flags", "is_static"),
    [
        ("shared-transformer", "", False),
        ("shared-transformer", "", True),
        ("transformer", "--checkpoint-activations", False),
        ("lstm", "", False),
        ("rnnsearch", "", True),
    ],
)
def test_objective_matches_textbook(
    request, recorded_perturbation, architecture, flags, is_static, objective
):
    if is_static:
        request.getfixturevalue("static_shapes")
    method, settings = OBJECTIVES[objective]
    reference = factories.build_model(architecture)[1]
    check_step(
        recorded_perturbation,
        *factories.build_model(architecture, flags),
        method,
        reference_model=reference,
        **settings,
    )
    assert any(mask.any() for mask in recorded_perturbation.cutoff_masks.values()) == (
        "adv_cutoff" in settings
    )


@pytest.mark.parametrize("left_pad", [False, True])
def test_cutoff_has_expected_rate_outside_padding_and_sentence_boundaries(left_pad):
    torch.manual_seed(0)
    is_token = (torch.arange(6) < 4).expand(5000, 6)
    is_token = is_token.flip(1) if left_pad else is_token
    lookup = EmbeddingOutput.from_padded(torch.zeros(5000, 6, 1), is_token)
    masks = draw_cutoff_masks({"enc": lookup, "dec": lookup}, 0.2)
    for side, expected in (("enc", [0.2, 0.2, 0.2, 0]), ("dec", [0, 0.2, 0.2, 0.2])):
        rates = masks[side][is_token].view(-1, 4).float().mean(dim=0)
        assert rates.tolist() == pytest.approx(expected, rel=0.1)
        assert not masks[side][~is_token].any()


def test_sampled_labels_follow_model_distribution():
    torch.manual_seed(0)
    probabilities = torch.tensor([0.1, 0, 0.6, 0.3])
    labels = sample_labels(probabilities.log().expand(20_000, 4))
    assert (labels.bincount() / len(labels)).tolist() == pytest.approx(probabilities.tolist(), rel=0.05)


def test_two_sided_gradient_without_kl_term_raises():
    with pytest.raises(ValueError, match="--vat-gradient both needs a KL term"):
        factories.create_criterion("adv_ce", factories.build_model()[0], vat_gradient="both")


@pytest.mark.parametrize("stock_layers", [False, True])
def test_sampled_fp16_direction_uses_loss_scale(recorded_perturbation, stock_layers):
    task, model = factories.build_model(dtype=torch.half)
    criterion = factories.create_criterion(
        "vat_kl", task, vat_direction="sampled", adv_stock_layers=stock_layers
    )
    for scale, expected in ((8, True), (2**24, False)):
        optimizer = factories.MockOptimizer(scale)
        factories.run_train_step(task, model, criterion, factories.create_batch(), optimizer)
        assert recorded_perturbation.r["enc"].isfinite().all() == expected

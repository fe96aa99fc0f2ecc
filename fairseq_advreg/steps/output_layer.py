"""Run a model so that its projection to the vocabulary skips padding."""

from collections.abc import Callable

from fairseq.models import FairseqEncoderDecoderModel
from fairseq.models.fconv import FConvDecoder
from fairseq.models.lightconv import LightConvDecoder
from fairseq.models.lstm import LSTMDecoder
from fairseq.models.transformer import TransformerDecoder, TransformerDecoderBase
from torch import Tensor, nn

from fairseq_advreg.acceleration.lstm import FastLSTMDecoder
from fairseq_advreg.models.rnnsearch import RNNsearchDecoder
from fairseq_advreg.utils import override_attribute

# The last function that each decoder calls to produce logits: a submodule ("" is the decoder) and
# its attribute. lightconv's is None unless sizes differ, but is the only one that all fairseq versions have.
# Classes match exactly, since a subclass may need the batch's shape there.
PROJECTIONS = {
    TransformerDecoder: ("", "output_layer"),
    TransformerDecoderBase: ("", "output_layer"),
    LSTMDecoder: ("", "output_layer"),
    FastLSTMDecoder: ("", "output_layer"),
    RNNsearchDecoder: ("", "output_layer"),
    LightConvDecoder: ("", "project_out_dim"),
    FConvDecoder: ("fc3", "forward"),
}


def compute_logits_at(
    rows: Tensor, model: FairseqEncoderDecoderModel, forward: Callable[[], tuple]
) -> Tensor:
    """Call `forward`, and return the logits (rows x vocabulary) at `rows` of the flat batch x time grid."""

    def select_rows(values: Tensor) -> Tensor:
        return values.flatten(0, 1).index_select(0, rows)

    decoder: nn.Module = model.decoder
    if type(decoder) not in PROJECTIONS:
        return select_rows(model.get_normalized_probs(forward(), log_probs=True))

    path, attribute = PROJECTIONS[type(decoder)]
    owner = decoder.get_submodule(path)
    project = getattr(owner, attribute) or (lambda features: features)
    with override_attribute(owner, attribute, lambda features: project(select_rows(features))):
        return forward()[0]

"""Perturb the embedding lookups of an unmodified model, before scaling, positions and dropout."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from fairseq.models.fconv import FConvEncoder
from torch import Tensor, nn

from fairseq_advreg.adversary.perturbation import EmbeddingOutput, TensorsBySide
from fairseq_advreg.errors import UnsupportedModelError
from fairseq_advreg.steps.batch import EmbeddingPerturbation


@contextmanager
def attach_perturbation(model: nn.Module, perturbation: EmbeddingPerturbation) -> Iterator[None]:
    """Apply `perturbation` to one forward pass of `model`, through forward hooks."""
    side = "enc"

    def enter_decoder(_decoder: nn.Module, _inputs: tuple) -> None:
        nonlocal side
        side = "dec"

    def perturb(table: Any, inputs: tuple[Tensor], vectors: Tensor) -> Tensor:
        if side not in perturbation.sides:
            return vectors
        # The lstm moves the padding before its lookup, so the batch's own mask would be wrong.
        lookup = EmbeddingOutput.from_padded(vectors.detach(), inputs[0] != table.padding_idx)
        perturbed = perturbation.apply(side, vectors, lookup)
        return vectors.clone() if perturbed is vectors else perturbed  # fconv adds its positions in place

    encoder, decoder = model.get_submodule("encoder"), model.get_submodule("decoder")
    with ExitStack() as hooks:
        # With shared embeddings one table serves both sides, so the decoder's start distinguishes them.
        hooks.enter_context(decoder.register_forward_pre_hook(enter_decoder))
        for table in {part.get_submodule("embed_tokens") for part in (encoder, decoder)}:
            hooks.enter_context(table.register_forward_hook(perturb))
        if isinstance(encoder, FConvEncoder) and perturbation.track_gradient and "enc" in perturbation.sides:
            hooks.enter_context(_correct_fconv_gradient(encoder, perturbation.r))
        yield
    if missing := set(perturbation.sides) - set(perturbation.lookups):
        raise UnsupportedModelError(f"the model never called embed_tokens on the {missing.pop()} side")


def _correct_fconv_gradient(encoder: FConvEncoder, r: TensorsBySide) -> torch.utils.hooks.RemovableHandle:
    """Give r["enc"] its true gradient, while the weights keep fconv's own.

    The fconv encoder divides the gradient through its convolutions by twice the number of attention layers,
    but not the gradient through its skip connection. The difference is sent to r along a path of value zero.
    """

    def add_path(_first_layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        (dropped,) = inputs
        (dropout_mask,) = torch.autograd.grad(dropped, r["enc"], torch.ones_like(dropped), retain_graph=True)
        zero = (2 * encoder.num_attention_layers - 1) * dropout_mask * (r["enc"] - r["enc"].detach())
        return dropped + zero.to(dropped.dtype)

    return encoder.fc1.register_forward_pre_hook(add_path)

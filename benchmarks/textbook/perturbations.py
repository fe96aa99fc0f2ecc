"""Reference AdvT and VAT: padded tensors, every graph kept, one backward pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import (
    LabelSmoothedCrossEntropyCriterion,
    label_smoothed_nll_loss,
)
from torch import Tensor

from fairseq_advreg.criterions.config import VatConfig

TensorsBySide = dict[str, Tensor]


class TextbookPerturbations:
    """The objectives for one batch."""

    def __init__(
        self, model: Any, sample: dict[str, Any], cfg: VatConfig, cutoff_masks: TensorsBySide | None = None
    ) -> None:
        self.model, self.sample, self.cfg, self.cutoff_masks = model, sample, cfg, cutoff_masks or {}
        self.sides = str(cfg.adv_position).split("-")
        self.pad = model.decoder.dictionary.pad()
        self.target = sample["target"].clone()
        self.target[:, : cfg.ignore_prefix_size] = self.pad
        self.clean_log_probs, self.embeddings, self.tokens = self.forward({})

    def forward(
        self, r: TensorsBySide, with_cutoff: bool = False
    ) -> tuple[Tensor, TensorsBySide, TensorsBySide]:
        """Return the log-probabilities, and each side's embeddings and tokens."""
        embeddings: TensorsBySide = {}
        tokens: TensorsBySide = {}

        def perturb_lookup(_table: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            side = "dec" if embeddings else "enc"
            embeddings[side], tokens[side] = output, inputs[0]
            if with_cutoff and side in self.cutoff_masks:
                output = output * ~self.cutoff_masks[side].unsqueeze(-1)
            return output + r.get(side, 0)

        tables = {self.model.encoder.embed_tokens, self.model.decoder.embed_tokens}
        handles = [table.register_forward_hook(perturb_lookup) for table in tables]
        logits = self.model(**self.sample["net_input"])[0]
        for handle in handles:
            handle.remove()
        return (
            (logits if logits.dtype == torch.double else logits.float()).log_softmax(-1),
            embeddings,
            tokens,
        )

    def compute_loss(self, log_probs: Tensor) -> Tensor:
        return label_smoothed_nll_loss(log_probs, self.target, self.cfg.label_smoothing, self.pad)[0]

    def compute_kl(self, log_p: Tensor, log_q: Tensor) -> Tensor:
        return ((log_p.exp() * (log_p - log_q)).sum(-1) * (self.target != self.pad)).sum()

    def scale_direction(self, direction: TensorsBySide, epsilon: float | None) -> TensorsBySide:
        assert epsilon is not None, "the reference implementation has no default epsilon"
        r = {}
        for side in self.sides:
            mask = (self.tokens[side] != self.pad).unsqueeze(-1)
            d = direction[side].detach().double() * mask
            unit = d / (d.norm(dim=(1, 2), keepdim=True) + 1e-100)
            if str(self.cfg.adv_norm) == "relative":
                unit = unit * (self.embeddings[side].detach() * mask).norm(dim=(1, 2), keepdim=True)
            r[side] = (epsilon * unit).to(self.embeddings[side].dtype)
        return r

    def compute_input_gradient(self, function: Callable[[Tensor], Tensor], r: TensorsBySide) -> TensorsBySide:
        """Return the gradient of `function` with respect to the embeddings, at the embeddings plus `r`."""
        encoder = self.model.encoder
        if hasattr(encoder, "num_attention_layers"):
            # fconv divides its encoder's gradient by twice this number.
            layer_count, encoder.num_attention_layers = encoder.num_attention_layers, 0.5
            log_probs, embeddings, _ = self.forward(r)
            encoder.num_attention_layers = layer_count
        else:
            log_probs, embeddings, _ = self.forward(r) if r else (self.clean_log_probs, self.embeddings, None)
        inputs = [embeddings[side] for side in self.sides]
        gradients = torch.autograd.grad(function(log_probs), inputs, retain_graph=not r)
        return dict(zip(self.sides, gradients, strict=True))

    def get_kl_reference(self) -> Tensor:
        return self.clean_log_probs if str(self.cfg.vat_gradient) == "both" else self.clean_log_probs.detach()

    def compute_advt_term(self) -> Tensor:
        r = self.scale_direction(self.compute_input_gradient(self.compute_loss, {}), self.cfg.adv_epsilon)
        log_p, log_q = self.get_kl_reference(), self.forward(r, with_cutoff=True)[0]
        if not self.cfg.adv_kl_weight:
            return self.compute_loss(log_q)
        return self.compute_loss(log_q) + self.cfg.adv_kl_weight * (
            self.compute_kl(log_p, log_q) + self.compute_kl(log_q, log_p)
        )

    def compute_vat_term(self, noise: TensorsBySide | None = None, labels: Tensor | None = None) -> Tensor:
        """Return VAT's term. `labels` (batch, time) are those of --vat-direction sampled."""
        d = noise or {side: torch.randn_like(self.embeddings[side]) for side in self.sides}
        kl = partial(self.compute_kl, self.clean_log_probs.detach())
        if labels is not None:
            is_scored = self.target != self.pad
            d = self.compute_input_gradient(
                lambda log_q: -(log_q.gather(2, labels[..., None])[..., 0] * is_scored).sum(), {}
            )
        for _ in range(self.cfg.vat_iterations if labels is None and self.cfg.adv_epsilon else 0):
            d = self.compute_input_gradient(
                kl, self.scale_direction(d, self.cfg.vat_xi or self.cfg.adv_epsilon)
            )
        log_q = self.forward(self.scale_direction(d, self.cfg.adv_epsilon), with_cutoff=True)[0]
        return self.compute_kl(self.get_kl_reference(), log_q)

    def compute_objective(
        self, criterion: str, noise: TensorsBySide | None = None, labels: Tensor | None = None
    ) -> Tensor:
        terms = [self.compute_vat_term(noise, labels)] if criterion == "vat_kl" else []
        if criterion == "adv_ce" or self.cfg.vat_with_advt:
            terms.append(self.compute_advt_term())
        return self.compute_loss(self.clean_log_probs) + self.cfg.adv_weight * sum(terms)


@register_criterion("textbook_vat_kl", dataclass=VatConfig)
class TextbookVat(LabelSmoothedCrossEntropyCriterion):
    criterion_name = "vat_kl"

    def __init__(self, cfg: VatConfig, task: Any) -> None:
        super().__init__(task, cfg.sentence_avg, cfg.label_smoothing)
        self.cfg = cfg

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> tuple[Tensor, int, dict]:
        loss = TextbookPerturbations(model, sample, self.cfg).compute_objective(self.criterion_name)
        token_count = sample["ntokens"]
        return loss, token_count, {"loss": loss.detach(), "ntokens": token_count, "sample_size": token_count}


@register_criterion("textbook_adv_ce", dataclass=VatConfig)
class TextbookAdvT(TextbookVat):
    criterion_name = "adv_ce"

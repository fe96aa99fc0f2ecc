"""Reference LAC: a padded critic over one-hot vectors, and a new fake for every step."""

from typing import Any

import torch
import torch.nn.functional as F
from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from torch import Tensor, nn

from fairseq_advreg.criterions.wgan_gp_critic import WganGpConfig, create_critic


class TextbookLac:
    """The losses for one batch, whose targets are right-padded. `critic` serves only to hold the weights."""

    def __init__(self, critic: Any, sample: dict[str, Any], pad: int) -> None:
        self.critic = critic
        source, target = sample["net_input"]["src_tokens"], sample["target"]
        self.length = max(source.size(1), target.size(1))
        source = source.gather(1, (source == pad).int().argsort(dim=1, stable=True))  # move padding right
        self.source, self.is_target = (
            F.pad(source, (0, self.length - source.size(1)), value=pad),
            target != pad,
        )
        self.is_source = self.source != pad
        self.mask = self.is_source | self.pad_to_length(self.is_target.unsqueeze(2)).squeeze(2)
        self.real = F.one_hot(target, critic.embed_target.num_embeddings).to(critic.embed_target.weight)

    def pad_to_length(self, x: Tensor) -> Tensor:
        return F.pad(x, (0, 0, 0, self.length - x.size(1)))

    def convolve(self, layer: nn.Linear, x: Tensor) -> Tensor:
        kernel = layer.weight.view(layer.out_features, 3, -1).transpose(1, 2)
        return F.conv1d(
            (x * self.mask.unsqueeze(2)).transpose(1, 2), kernel, layer.bias, padding=1
        ).transpose(1, 2)

    def compute_scores(self, target: Tensor) -> Tensor:
        critic = self.critic
        u = critic.embed_source(self.source) * self.is_source.unsqueeze(2)
        v = self.pad_to_length(target @ critic.embed_target.weight * self.is_target.unsqueeze(2))
        x = torch.cat(
            [self.convolve(critic.source_convolution, u), self.convolve(critic.target_convolution, v)], 2
        )
        x = self.convolve(critic.mixture_convolution, critic.mixture(x))
        for block in critic.blocks:
            residual = x
            for convolution, activation, norm in block.features:
                x = activation(self.convolve(convolution, x))
                x = x.masked_scatter(self.mask.unsqueeze(2), norm(x[self.mask]))
            x = x + residual
        return critic.head((x * self.mask.unsqueeze(2)).sum(1) / self.mask.sum(1, keepdim=True)).squeeze(1)

    def compute_critic_loss(self, fake: Tensor, mix_weights: Tensor, penalty_weight: float) -> Tensor:
        weights = mix_weights.view(-1, 1, 1)
        mix = (weights * self.real + (1 - weights) * fake).requires_grad_()
        (gradient,) = torch.autograd.grad(self.compute_scores(mix).sum(), mix, create_graph=True)
        penalty = (gradient.flatten(1).norm(dim=1) - 1) ** 2
        return (self.compute_scores(fake) - self.compute_scores(self.real) + penalty_weight * penalty).mean()


@register_criterion("textbook_wgan_gp_critic", dataclass=WganGpConfig)
class TextbookWganGp(LabelSmoothedCrossEntropyCriterion):
    def __init__(self, cfg: WganGpConfig, task: Any) -> None:
        super().__init__(task, cfg.sentence_avg, cfg.label_smoothing)
        self.cfg = cfg
        critic = create_critic(cfg, task)
        # A tuple does not register the critic as a submodule, so the trainer does not optimize it.
        self.critic_and_optimizer = critic, torch.optim.Adam(critic.parameters(), cfg.critic_lr)

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> tuple[Tensor, int, dict]:
        critic, optimizer = self.critic_and_optimizer
        textbook = TextbookLac(critic.to(sample["target"].device), sample, self.padding_idx)
        for _ in range(self.cfg.critic_steps):
            with torch.no_grad():
                fake = model(**sample["net_input"])[0].float().softmax(-1)
            optimizer.zero_grad()
            textbook.compute_critic_loss(
                fake, torch.rand(len(fake), device=fake.device), self.cfg.gp_weight
            ).backward()
            optimizer.step()
        output = model(**sample["net_input"])
        translation_loss, _ = self.compute_loss(model, output, sample)
        loss = (
            self.cfg.lac_translation_weight * translation_loss
            - textbook.compute_scores(output[0].float().softmax(-1)).sum()
        )
        token_count = sample["ntokens"]
        return loss, token_count, {"loss": loss.detach(), "ntokens": token_count, "sample_size": token_count}

"""Adversarial training of translation models, as a plugin for stock fairseq.

Importing the package, which is what `--user-dir` does, patches fairseq and registers the components.
"""

from fairseq_advreg.acceleration.backends import disable_cudnn_attention
from fairseq_advreg.corpora import pipeline
from fairseq_advreg.criterions import adv_ce, vat_kl, wgan_gp_critic
from fairseq_advreg.models import pretrained_transformer, rnnsearch
from fairseq_advreg.ops.linear import limit_kernel_caches
from fairseq_advreg.patches import PATCHES
from fairseq_advreg.patches.registry import apply_patches
from fairseq_advreg.tasks import lac

apply_patches(PATCHES)
limit_kernel_caches()
disable_cudnn_attention()

__all__ = [
    "adv_ce",
    "lac",
    "pipeline",
    "pretrained_transformer",
    "rnnsearch",
    "vat_kl",
    "wgan_gp_critic",
]

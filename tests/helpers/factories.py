"""Factories of tiny models, criterions and batches, and helpers to run and compare training steps."""

import copy
import functools
from dataclasses import fields

import torch
from fairseq import options, utils
from fairseq.data import Dictionary, language_pair_dataset
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.optim.amp_optimizer import AMPOptimizer
from fairseq.tasks.translation import TranslationTask

from fairseq_advreg.criterions.adv_ce import AdvCrossEntropyCriterion
from fairseq_advreg.criterions.config import AdversarialConfig
from fairseq_advreg.criterions.vat_kl import VatKlConfig, VatKlCriterion
from fairseq_advreg.criterions.wgan_gp_critic import WganGpConfig, WganGpCriticCriterion
from fairseq_advreg.tasks.lac import LacTask

PAD, EOS, VOCABULARY_SIZE = 1, 2, 23
EMBEDDING_FLAGS = "--encoder-embed-dim 8 --decoder-embed-dim 8"
LAYER_FLAGS = (
    f"{EMBEDDING_FLAGS} --encoder-layers 2 --decoder-layers 2 "
    "--encoder-ffn-embed-dim 12 --decoder-ffn-embed-dim 12 "
    "--encoder-attention-heads 2 --decoder-attention-heads 2 --dropout 0"
)
LSTM_FLAGS = f"--arch lstm {EMBEDDING_FLAGS} --decoder-out-embed-dim 8 --encoder-bidirectional --dropout 0"
ARCHITECTURES = {
    "transformer": f"--arch transformer {LAYER_FLAGS}",
    "shared-transformer": f"--arch transformer {LAYER_FLAGS} --share-all-embeddings "
    "--encoder-normalize-before",
    "lstm": LSTM_FLAGS,
    "shared-lstm": f"{LSTM_FLAGS} --share-all-embeddings",
    "lightconv": f"--arch lightconv {LAYER_FLAGS} --encoder-kernel-size-list [3] "
    "--decoder-kernel-size-list [3] --input-dropout 0",
    "rnnsearch": f"--arch rnnsearch {EMBEDDING_FLAGS} --encoder-hidden-size 6 --decoder-hidden-size 10",
    "fconv": f"--arch fconv {EMBEDDING_FLAGS} --encoder-layers [(8,3)]*2 "
    "--decoder-layers [(8,3)]*2 --dropout 0",
}
CRITERIONS = {
    "adv_ce": (AdvCrossEntropyCriterion, AdversarialConfig),
    "vat_kl": (VatKlCriterion, VatKlConfig),
}


@functools.cache
def parse_config(flags):
    args = options.parse_args_and_arch(options.get_training_parser(), ["unused", *flags.split()])
    return convert_namespace_to_omegaconf(args)


def create_dictionary(tokens):
    result = Dictionary()
    for token in tokens:
        result.add_symbol(token)
    return result


def build_model(architecture="transformer", flags="", dtype=torch.float64, task_class=TranslationTask):
    """Return the task and the model, whose weights are the same in every call."""
    cfg = copy.deepcopy(parse_config(f"{ARCHITECTURES[architecture]} {flags}"))
    vocabulary = create_dictionary(f"w{index}" for index in range(VOCABULARY_SIZE - 4))
    task = task_class(cfg.task, vocabulary, vocabulary)
    torch.manual_seed(0)
    model = task.build_model(cfg.model)
    for name, parameter in model.named_parameters():
        if name.endswith("conv_bias"):  # lightconv neither initializes nor uses it
            torch.nn.init.zeros_(parameter)
    return task, model.to(dtype)


def create_config(config_class=VatKlConfig, **settings):
    settings = {"label_smoothing": 0.1, "sentence_avg": False, **settings}
    assert set(settings) <= {field.name for field in fields(config_class)}
    return config_class(**settings)


def create_criterion(name, task, **settings):
    criterion_class, config_class = CRITERIONS[name]
    return criterion_class(create_config(config_class, **settings), task)


def build_lac(architecture="rnnsearch", flags="", dtype=torch.float64, **settings):
    """Return the task, the generator, the criterion and the critic."""
    task, model = build_model(architecture, f"--task lac {flags}", dtype, LacTask)
    criterion = WganGpCriticCriterion(create_config(WganGpConfig, **settings), task)
    return task, model, criterion, task.critic_trainer.critic.to(torch.promote_types(dtype, torch.float32))


def create_batch(ids=(0, 1, 2), left_pad_source=True, left_pad_target=False, device="cpu"):
    """Collate one deterministic pair for each of `ids`. Lengths differ between ids and between sides."""

    def create_sentence(seed, length):
        tokens = torch.randint(4, VOCABULARY_SIZE, (length,), generator=torch.Generator().manual_seed(seed))
        return torch.cat([tokens, torch.tensor([EOS])])

    pairs = [
        {
            "id": id,
            "source": create_sentence(id, 2 + 2 * id % 7),
            "target": create_sentence(100 + id, 1 + (3 * id + 4) % 5),
        }
        for id in ids
    ]
    sample = language_pair_dataset.collate(pairs, PAD, EOS, left_pad_source, left_pad_target)
    return utils.apply_to_sample(lambda tensor: tensor.to(device), sample)


class MockOptimizer:
    """Backpropagates as fairseq's optimizers do, with a loss scale."""

    def __init__(self, scale=1.0):
        self.scale = scale

    def backward(self, loss):
        (loss * self.scale).backward()

    def step(self):
        """Update no parameter, so that a test can detect other updates."""


UNSCALED_OPTIMIZER = MockOptimizer()


def create_amp_optimizer(scale, device="cpu", fp32_optimizer=None):
    """Bypass fairseq's constructor: it creates a CUDA gradient scaler, which needs a GPU."""
    optimizer = AMPOptimizer.__new__(AMPOptimizer)
    optimizer.fp32_optimizer = fp32_optimizer
    optimizer._grad_scaler = torch.amp.GradScaler(device, init_scale=scale)
    return optimizer


def run_train_step(task, model, criterion, sample, optimizer=None, update_num=0, is_dummy=False):
    task.begin_epoch(1, model)
    return task.train_step(sample, model, criterion, optimizer or UNSCALED_OPTIMIZER, update_num, is_dummy)


def is_accelerated(criterion):
    step = criterion.step.accelerated
    return step is not None and not step.has_failed


def pop_gradient(model):
    """Return all weight gradients as one float64 vector, and clear them."""
    parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in model.parameters()]
    model.zero_grad()
    return torch.cat([part.flatten() for part in parts]).double()


def flatten_weights(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()]).double()


def compute_relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()

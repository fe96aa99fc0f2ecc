"""What the training benchmark compares."""

from dataclasses import dataclass

PLAIN = "--criterion label_smoothed_cross_entropy"
FAST_PLAIN = "--criterion adv_ce --adv-weight 0"
R_DROP = "--rdrop-alpha 5 --criterion label_smoothed_cross_entropy_with_rdrop"
SIMCUT = "--criterion vat_kl --adv-epsilon 0 --adv-cutoff 0.05 --adv-weight 3 --vat-gradient both"
GRAPHS, NO_GRAPHS = "--adv-cuda-graphs on", "--adv-cuda-graphs off"
BF16 = "--adv-precision bf16"
# With a low loss scale no update overflows, so all rows train on the same batches.
FP16, AMP = "--fp16 --fp16-init-scale 1", "--amp --amp-init-scale 1"
TEXTBOOK_RNNSEARCH = "--arch textbook_rnnsearch"


@dataclass(frozen=True)
class Row:
    name: str
    flags: str
    textbook: str | None = None  # flags that compute the same objective the obvious way


@dataclass(frozen=True)
class Suite:
    flags: str
    updates: int
    rows: list[Row]  # the first is plain training
    warm_up: int = 1
    repeats_batches: bool = False  # time the warm-up's batches again, as every epoch after the first does


def create_perturbation_row(
    name: str, criterion: str, precision: str = "", textbook_precision: str = ""
) -> Row:
    flags = f"{criterion} --adv-epsilon 0.1"
    return Row(name, f"--criterion {flags} {precision}", f"--criterion textbook_{flags} {textbook_precision}")


def create_critic_row(steps: int) -> Row:
    flags = f"wgan_gp_critic --critic-steps {steps}"
    return Row(
        f"LAC, K = {steps}", f"--criterion {flags}", f"{TEXTBOOK_RNNSEARCH} --criterion textbook_{flags}"
    )


def create_gpu_suite(flags: str, rows: list[Row]) -> Suite:
    return Suite(f"{flags} --num-workers 1", 120, rows, warm_up=40, repeats_batches=True)


def format_size_flags(**sizes: int) -> str:
    return " ".join(
        f"--{side}-{name.replace('_', '-')} {size}"
        for side in ("encoder", "decoder")
        for name, size in sizes.items()
    )


REGULARISED = "--dropout 0.3 --label-smoothing 0.1"
TRANSFORMER = f"--arch transformer_iwslt_de_en --share-decoder-input-output-embed {REGULARISED}"
SMALL = format_size_flags(layers=2, embed_dim=192, ffn_embed_dim=384)
STOCK, FAST = Row("Plain fairseq", PLAIN), Row("`--adv-weight 0`", FAST_PLAIN)
PERTURBATIONS = [
    STOCK,
    FAST,
    create_perturbation_row("AdvT", "adv_ce"),
    create_perturbation_row("VAT", "vat_kl"),
]
RNNSEARCH = [
    Row("Plain", PLAIN, f"{TEXTBOOK_RNNSEARCH} {PLAIN}"),
    Row("The same, against a precomputing textbook", PLAIN, f"--arch precomputing_rnnsearch {PLAIN}"),
    Row(FAST.name, FAST_PLAIN, f"{TEXTBOOK_RNNSEARCH} {PLAIN}"),
    create_critic_row(1),
]

SUITES = {
    "transformer": Suite(
        f"{TRANSFORMER} --max-tokens 4096",
        4,
        [
            *PERTURBATIONS,
            Row("fairseq's R-Drop", R_DROP),
            create_perturbation_row("AdvT, bf16", "adv_ce", BF16),
            create_perturbation_row("VAT, bf16", "vat_kl", BF16),
            Row("fairseq's R-Drop, bf16", f"{R_DROP}_bf16"),
        ],
    ),
    "transformer-memory": Suite(
        f"{TRANSFORMER} --max-tokens 4096",
        3,
        [STOCK, Row("AdvT", "--criterion adv_ce"), Row("VAT", "--criterion vat_kl")],
    ),
    "transformer-gpu": create_gpu_suite(
        f"{TRANSFORMER} --max-tokens 4096",
        [
            Row("Plain fairseq, fp16", f"{PLAIN} {FP16}"),
            Row("fairseq's R-Drop, fp16", f"{R_DROP} {FP16}"),
            Row("`--adv-weight 0`, fp16", f"{FAST_PLAIN} {FP16} {GRAPHS}"),
            create_perturbation_row("AdvT, fp16", "adv_ce", f"{FP16} {GRAPHS}", FP16),
            create_perturbation_row("VAT, fp16", "vat_kl", f"{FP16} {GRAPHS}", FP16),
            Row("SimCut, fp16", f"{SIMCUT} {FP16} {GRAPHS}"),
            create_perturbation_row("VAT, amp", "vat_kl", f"{AMP} {GRAPHS}", FP16),
            create_perturbation_row("VAT, bf16", "vat_kl", f"{BF16} {GRAPHS}", FP16),
            create_perturbation_row("VAT, fp32", "vat_kl", GRAPHS, FP16),
            create_perturbation_row("VAT, fp16, no graphs", "vat_kl", f"{FP16} {NO_GRAPHS}", FP16),
        ],
    ),
    "rnnsearch-gpu": create_gpu_suite(
        "--task lac --arch rnnsearch --max-tokens 1024",
        [
            Row("Plain", PLAIN),
            Row(FAST.name, f"{FAST_PLAIN} {GRAPHS}"),
            Row("LAC, no graphs", f"--criterion wgan_gp_critic {NO_GRAPHS}"),
            Row("LAC", f"--criterion wgan_gp_critic {GRAPHS}"),
        ],
    ),
    # The warm-up is the first update. Start with empty caches, and without --parallel.
    "compilation-gpu": Suite(
        f"{TRANSFORMER} --max-tokens 4096 --criterion vat_kl {FP16} {GRAPHS}",
        10,
        [Row("VAT, first run", "--seed 1"), Row("VAT, second run", "--seed 2")],
    ),
    "small-transformer": Suite(f"{TRANSFORMER} {SMALL} --max-tokens 1024", 20, PERTURBATIONS),
    "lstm": Suite(
        f"--arch lstm --encoder-bidirectional {format_size_flags(layers=2)} {REGULARISED} --max-tokens 2048",
        4,
        PERTURBATIONS,
    ),
    "rnnsearch": Suite(
        "--task lac --arch rnnsearch --batch-size 128", 20, [*RNNSEARCH, create_critic_row(5)]
    ),
    "rnnsearch-long": Suite("--task lac --arch rnnsearch --max-tokens 1024", 4, RNNSEARCH),
}

"""The Tatoeba tables: those of Sun et al. (2021), and comparisons on their data."""

from collections.abc import Sequence
from dataclasses import replace
from shlex import split

from fairseq_advreg_tools.processes import get_flag_value
from recipes.experiments.methods import (
    ADVT,
    ADVT_EPSILON_0,
    DEFAULT_ENCODER,
    ENCODER_OPTION,
    R_DROP,
    SATO_EPSILON,
    VAT,
    VAT_EPSILON_0,
    VAT_RANDOM,
    get_linear_decay_flags,
    get_max_update,
    get_paper_flags,
)
from recipes.runner.criterion_flags import UNPERTURBED
from recipes.runner.schema import DEFAULT_SPLITS, BestCheckpoint, Dataset, Experiment, Table, TableOptions
from recipes.runner.scripts import RECIPES_DIRECTORY, ScriptVariables, read_declared_command

SMALL_LANGUAGES = ("aze", "ind", "tgl", "kor", "nob")
LARGE_LANGUAGES = ("tur", "dan")
PAPER_VOCABULARY = split("--words --source-vocab 5000 --target-vocab 4000")
BASELINE_ENCODERS = {"bert": "google-bert/bert-base-multilingual-cased", "albert": "albert/albert-base-v2"}
SMALL_TRANSFORMER = "tatoeba/small_transformer.sh"
PRETRAINED_TRANSFORMER = "tatoeba/pretrained_transformer.sh"


def make_dataset(
    options: TableOptions,
    language: str,
    suffix: str,
    prepare_flags: Sequence[str | Dataset] = (),
    large_train_size: int = 7000,
) -> Dataset:
    """Describe LANGUAGE+SUFFIX: the paper's lower-cased split of `language` into English."""
    train_size, held_out_size = (large_train_size, 2000) if language in LARGE_LANGUAGES else (2200, 400)
    if options.size == "tiny":
        train_size, held_out_size = 256, 20
    input_paths, input_error = [], ""
    if options.corpus:
        candidates = (options.corpus / f"{language}{end}" for end in (".txt", ".txt.gz", "-eng.zip", "-eng"))
        input_paths = [str(path) for path in candidates if path.exists()][:1]
        if not input_paths:
            input_error = (
                f"--corpus must be a directory that contains {language}.txt or {language}-eng.zip; "
                f"{options.corpus} does not"
            )

    def get_arguments(size: int) -> list[str | Dataset]:
        sizes = split(f"--train-size {train_size} --valid-size {size} --test-size {size}")
        filters = split(f"--source-lang {language} --tokenizer moses --case lower --max-length 9")
        return ["tatoeba", *input_paths, *filters, *prepare_flags, *sizes]

    # Older and smaller files have too few short pairs for the paper's split. They keep its training size.
    return Dataset(
        name=language + suffix,
        arguments=get_arguments(held_out_size),
        fallback_arguments=get_arguments(held_out_size // 2),
        fallback_message=f"{language} has too few short pairs for the paper's split: "
        f"valid and test have {held_out_size // 2} each",
        input_error=input_error,
    )


def make_mixed_dataset(
    options: TableOptions, name: str, languages: Sequence[str], prepare_flags: Sequence[str] = ()
) -> Dataset:
    """Describe the `prepare mix` of the BPE datasets of `languages`."""
    datasets = [make_dataset(options, language, "-bpe") for language in languages]
    return Dataset(name=name, arguments=["mix", *datasets, *prepare_flags], takes_prepare_flags=False)


def make_rnnsearch_experiment(
    options: TableOptions,
    name: str,
    flags: Sequence[str | BestCheckpoint] = (),
    dataset: Dataset | None = None,
) -> Experiment:
    """Describe the RNNsearch row LANGUAGE/ROW. `dataset` defaults to the paper's data for that language."""
    dataset = dataset or make_dataset(options, name.partition("/")[0], "", PAPER_VOCABULARY)
    splits = ("test",) if options.size == "tiny" else DEFAULT_SPLITS
    return Experiment(name, dataset, "tatoeba/rnnsearch.sh", flags, splits)


def make_lac_experiment(
    options: TableOptions,
    name: str,
    flags: Sequence[str | BestCheckpoint] = (),
    dataset: Dataset | None = None,
) -> Experiment:
    """Describe an RNNsearch row that is trained with LAC's critic."""
    paper_flags = get_paper_flags(options, split("--critic-norm batch --critic-lr 1e-3"))
    lac_flags = ["--criterion", "wgan_gp_critic", *paper_flags]
    return make_rnnsearch_experiment(options, name, [*lac_flags, *flags], dataset)


def read_tuned_flags(options: TableOptions, update_count: int | None = None) -> list[str]:
    """Return the flags that turn small_transformer.sh into tuned_transformer.sh, which defines their values.

    The tables do not call that script itself, because existing run directories record this argument order.
    """
    script = RECIPES_DIRECTORY / "tatoeba/tuned_transformer.sh"
    command = read_declared_command(script, ScriptVariables(size=options.size), "fairseq-train")
    flags = []
    for flag in ("--label-smoothing", "--weight-decay", "--save-interval"):
        flags += [flag, get_flag_value(command, flag)]
    return flags + get_linear_decay_flags(options, update_count or get_flag_value(command, "--max-update"))


def list_table3(options: TableOptions) -> list[Experiment]:
    """List LAC and its four baselines, from Turkish."""
    # With 4,000 target words, 7,000 short pairs have too few <unk> tokens for the model to generate any.
    unk_dataset = make_dataset(
        options, "tur", "-unk", split("--words --source-vocab 5000 --target-vocab 1500")
    )
    experiments = [
        make_rnnsearch_experiment(options, "tur/rnnsearch"),
        replace(
            make_rnnsearch_experiment(options, "tur/unk-replace", (), unk_dataset), replace_unk_lang="tur"
        ),
    ]
    for name, default_encoder in BASELINE_ENCODERS.items():
        encoder = options.extra_options.get(f"--{name}", default_encoder)
        prepare_flags = ["--words", "--source-tokenizer", encoder, "--target-vocab", "4000"]
        dataset = make_dataset(options, "tur", f"-{name}", prepare_flags)
        flags = ["--lac-pretrained-encoder", encoder, "--lac-freeze-encoder"]
        experiments.append(make_rnnsearch_experiment(options, f"tur/{name}", flags, dataset))
    return [*experiments, make_lac_experiment(options, "tur/lac")]


def list_table4(options: TableOptions) -> list[Experiment]:
    """List RNNsearch and LAC for the five small languages."""
    experiments = []
    for language in SMALL_LANGUAGES:
        experiments.append(make_rnnsearch_experiment(options, f"{language}/rnnsearch"))
        experiments.append(make_lac_experiment(options, f"{language}/lac"))
    return experiments


def list_table9(options: TableOptions) -> list[Experiment]:
    """List LAC and its four ablations, from Turkish."""
    ablations = {
        "lac": "",
        "generator-rnn": "--lac-cell rnn",
        "generator-no-attention": "--lac-no-attention",
        "critic-relu": "--critic-activation relu",
        "critic-one-block": "--critic-blocks 1",
    }
    return [make_lac_experiment(options, f"tur/{name}", split(flags)) for name, flags in ablations.items()]


def list_transfer(options: TableOptions) -> list[Experiment]:
    """List LAC alone and initialised from a parent language's generator, critic or both."""
    transfers = {"generator": ["generator"], "critic": ["critic"], "both": ["generator", "critic"]}
    # The paper lowers both learning rates. In a short run, the child then underfits its new vocabulary.
    paper_flags = get_paper_flags(options, split("--lr 1e-4 --critic-lr 1e-4"))
    experiments = []
    for parent_language, language in (("tur", "aze"), ("dan", "nob")):
        # Tatoeba repeats English sentences across languages, including the child's references.
        apart_from: list[str | Dataset] = [
            "--apart-from",
            make_dataset(options, language, "", PAPER_VOCABULARY),
        ]
        parent_dataset = make_dataset(
            options, parent_language, f"-for-{language}", [*PAPER_VOCABULARY, *apart_from]
        )
        parent = make_lac_experiment(options, f"{parent_language}/lac-for-{language}", (), parent_dataset)
        experiments.append(make_lac_experiment(options, f"{language}/lac"))
        for name, networks in transfers.items():
            flags: list[str | BestCheckpoint] = []
            for network in networks:
                flags += [f"--lac-transfer-{network}", BestCheckpoint(parent)]
            experiments.append(
                make_lac_experiment(options, f"{language}/transfer-{name}", flags + paper_flags)
            )
    return experiments


def list_low_resource(options: TableOptions) -> list[Experiment]:
    """List three models for each language, and five multilingual models of all seven."""
    languages = (*SMALL_LANGUAGES, *LARGE_LANGUAGES)
    encoder = options.extra_options.get("--encoder")
    encoder_flags = ["--lac-pretrained-encoder", encoder] if encoder else []
    prepare_flags = ["--bpe-merges", "1500", "--source-tokenizer", encoder or DEFAULT_ENCODER]

    experiments = []
    for language in languages:
        is_large = language in LARGE_LANGUAGES
        pretrained_flags = [
            *UNPERTURBED,
            *split("--dropout 0.3 --lr 2e-3"),
            *("--max-update", get_max_update(options, 3000 if is_large else 1500)),
            *split("--validate-interval 20 --save-interval 20"),
        ]
        experiments += [
            Experiment(
                f"{language}/transformer",
                make_dataset(options, language, "-bpe"),
                SMALL_TRANSFORMER,
                UNPERTURBED + read_tuned_flags(options, 4000 if is_large else None),
            ),
            make_rnnsearch_experiment(options, f"{language}/rnnsearch"),
            Experiment(
                f"{language}/pretrained-alone",
                make_mixed_dataset(options, f"{language}-pretrained", [language], prepare_flags),
                PRETRAINED_TRANSFORMER,
                pretrained_flags + encoder_flags,
            ),
        ]

    all_splits = [*DEFAULT_SPLITS, *(f"test{index}" for index in range(1, len(languages)))]
    mixed_flags = split("--label-smoothing 0.3 --weight-decay 0.1 --dropout 0.1 --save-interval 10")
    mixed_flags = UNPERTURBED + mixed_flags + get_linear_decay_flags(options, 4500)
    mixed_dataset = make_mixed_dataset(options, "all-bpe", languages)
    experiments.append(Experiment("all/mixed", mixed_dataset, SMALL_TRANSFORMER, mixed_flags, all_splits))

    # Preparing it loads the encoder's tokenizer, which fails if the encoder is unavailable.
    dataset = make_mixed_dataset(options, "all-pretrained", languages, prepare_flags)
    dataset = replace(dataset, is_prepared_first=True)
    variants = {
        "": UNPERTURBED,
        "-epsilon-0": ADVT_EPSILON_0,
        "-advt": ADVT + get_paper_flags(options, SATO_EPSILON),
        # The same training time as the rows with two passes.
        "-longer": [*UNPERTURBED, "--max-update", get_max_update(options, 7500)],
    }
    return experiments + [
        Experiment(
            f"all/pretrained{suffix}", dataset, PRETRAINED_TRANSFORMER, flags + encoder_flags, all_splits
        )
        for suffix, flags in variants.items()
    ]


def list_defaults(options: TableOptions) -> list[Experiment]:
    """List the default AdvT and VAT for four models on 2,200 Danish pairs, with controls for three."""
    methods = {"": UNPERTURBED, "-advt": ADVT, "-vat": VAT}
    controls = {
        "-advt-epsilon-0": ADVT_EPSILON_0,
        "-vat-epsilon-0": VAT_EPSILON_0,
        "-vat-random": VAT_RANDOM,
        "-r-drop": R_DROP,
    }
    bpe_dataset = make_dataset(options, "dan", "-2200-bpe", large_train_size=2200)
    lstm_flags = split("--max-tokens 1024 --max-epoch 40 --validate-interval 10 --save-interval 10")
    models = [
        ("transformer", SMALL_TRANSFORMER, split("--save-interval 10")),
        ("tuned-transformer", SMALL_TRANSFORMER, read_tuned_flags(options)),
        ("lstm", "iwslt/lstm.sh", lstm_flags),
    ]
    experiments = [
        Experiment(f"dan-2200/{model}{suffix}", bpe_dataset, script, flags + model_flags, report_group=model)
        for model, script, model_flags in models
        for suffix, flags in (methods | controls).items()
    ]
    word_dataset = make_dataset(options, "dan", "-2200", PAPER_VOCABULARY, large_train_size=2200)
    for suffix, flags in methods.items():
        train_flags = flags + split("--validate-interval 5 --save-interval 5")
        experiment = make_rnnsearch_experiment(
            options, f"dan-2200/rnnsearch{suffix}", train_flags, word_dataset
        )
        experiments.append(replace(experiment, report_group="rnnsearch"))
    return experiments


TABLES = [
    Table(
        "tatoeba/table3",
        list_table3,
        {
            f"--{name}": f"the encoder of tur/{name}, by name or directory (default: {encoder})"
            for name, encoder in BASELINE_ENCODERS.items()
        },
    ),
    Table("tatoeba/table4", list_table4),
    Table("tatoeba/table9", list_table9),
    Table("tatoeba/transfer", list_transfer),
    Table("tatoeba/low_resource", list_low_resource, ENCODER_OPTION),
    Table("tatoeba/defaults", list_defaults, has_paper_settings=False),
]

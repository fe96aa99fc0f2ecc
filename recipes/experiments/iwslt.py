"""The IWSLT tables: those of Sato et al. (2019), fairseq's IWSLT14 benchmark, and comparisons on its data."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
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
    VAT_ADVT,
    VAT_RANDOM,
    get_linear_decay_flags,
    get_max_update,
    get_paper_flags,
)
from recipes.runner.criterion_flags import UNPERTURBED
from recipes.runner.errors import RecipeError
from recipes.runner.schema import BackTranslatedDataset, Dataset, Experiment, Table, TableOptions

DIRECTIONS = ("de-en", "fr-en", "en-de", "en-fr")
METHODS = {"advt": ADVT, "vat": VAT, "vat-advt": VAT_ADVT}
BPE_MERGES = {"small": "4000", "tiny": "200"}
TRAIN_SIZES = {"small": "20000", "tiny": "100"}
ANNEALED_TRANSFORMER = "iwslt/annealed_transformer.sh"


def is_tokenized(options: TableOptions) -> bool:
    """Return whether --corpus is a directory of tokenised train, valid and test files, not a release."""
    return options.corpus is not None and (options.corpus / "valid.de").is_file()


def make_dataset(
    options: TableOptions,
    name: str,
    prepare_flags: Sequence[str] = (),
    *,
    direction: str = "de-en",
    setup: str = "iwslt14",
    is_sampled: bool = True,
) -> Dataset:
    """Describe a dataset from --corpus or a download. `is_sampled` limits its pairs below --size full."""
    source, target = direction.split("-")
    corpus, input_error = options.corpus, ""
    arguments = ["iwslt", *([str(corpus)] if corpus else []), "--setup", setup]
    bpe_merges = BPE_MERGES.get(options.size)
    if corpus and is_tokenized(options):
        if not all((corpus / f"train.{language}").is_file() for language in (source, target)):
            input_error = f"{corpus} lacks train.{source} or train.{target}; select other rows with --row"
        arguments = ["text"]
        for split_name in ("train", "valid", "test"):
            arguments += [f"--{split_name}", str(corpus / split_name)]
        arguments += split("--tokenizer none --case keep --keep-overlap")
        bpe_merges = bpe_merges or "10000"
    arguments += ["--source-lang", source, "--target-lang", target]
    if bpe_merges:
        arguments += ["--bpe-merges", bpe_merges]
    if is_sampled and options.size in TRAIN_SIZES:
        arguments += ["--train-size", TRAIN_SIZES[options.size]]
    return Dataset(name=name, arguments=[*arguments, *prepare_flags], input_error=input_error)


def make_sato_dataset(options: TableOptions, direction: str) -> Dataset:
    """Describe the data of Sato et al. for `direction`, such as "de-en"."""
    return make_dataset(options, direction, direction=direction, setup="sato")


def get_method_flags(options: TableOptions, method: str, position: str = "enc-dec") -> list[str]:
    """Return the flags of a key of METHODS at an --adv-position. An empty `method` is the baseline."""
    if not method:
        return []
    return [*METHODS[method], "--adv-position", position, *get_paper_flags(options, SATO_EPSILON)]


def get_splits(options: TableOptions, *test_splits: str) -> Sequence[str]:
    """Return the splits to decode: `test_splits`, and the valid set except at --size tiny."""
    return test_splits if options.size == "tiny" else ("valid", *test_splits)


def make_sato_experiment(
    options: TableOptions, direction: str, model: str, method: str = "", position: str = "enc-dec"
) -> Experiment:
    """Describe the row DIRECTION/MODEL[-METHOD-POSITION] of Sato et al."""
    return Experiment(
        f"{direction}/{model}-{method}-{position}" if method else f"{direction}/{model}",
        make_sato_dataset(options, direction),
        f"iwslt/{model}.sh",
        get_method_flags(options, method, position),
        get_splits(options, "test") if is_tokenized(options) else get_splits(options, "test", "test1"),
    )


def list_table2(options: TableOptions) -> list[Experiment]:
    """List AdvT and VAT at three positions of two models."""
    variants = [(method, position) for method in ("advt", "vat") for position in ("enc", "dec", "enc-dec")]
    return [
        replace(make_sato_experiment(options, "en-de", model, method, position), report_group=model)
        for model in ("lstm", "transformer")
        for method, position in [("", ""), *variants]
    ]


def list_table3(options: TableOptions) -> list[Experiment]:
    """List the Transformer, VAT, VAT+AdvT and the LSTM in four directions."""
    rows = [("transformer", ""), ("transformer", "vat"), ("transformer", "vat-advt"), ("lstm", "")]
    return [
        make_sato_experiment(options, direction, model, method)
        for direction in DIRECTIONS
        for model, method in rows
    ]


def make_back_translated_dataset(options: TableOptions, direction: str) -> BackTranslatedDataset:
    """Describe the data of Sato et al. with the back-translated text of --monolingual."""
    source, target = direction.split("-")
    prefix, input_error = options.extra_options.get("--monolingual"), ""
    path = Path(f"{prefix}.{target}")
    if not path.is_file():
        path = Path(f"{path}.gz")
    if is_tokenized(options):
        input_error = "back-translation needs a release as --corpus, not a directory of tokenised text"
    elif not (prefix and path.is_file()):
        input_error = f"{direction} needs text in {target}: pass --monolingual PREFIX, for PREFIX.{target}"
    return BackTranslatedDataset(
        name=f"{direction}-bt",
        parallel_dataset=make_sato_dataset(options, direction),
        reverse_experiment=make_sato_experiment(options, f"{target}-{source}", "transformer"),
        monolingual_path=path,
        source_lang=source,
        target_lang=target,
        input_error=input_error,
    )


def list_back_translation(options: TableOptions) -> list[Experiment]:
    """List the Transformer, and the three Transformer rows of Table 3 with back-translated text."""
    experiments = []
    for direction in DIRECTIONS:
        dataset = make_back_translated_dataset(options, direction)
        experiments.append(make_sato_experiment(options, direction, "transformer"))
        for method in ("", "vat", "vat-advt"):
            experiment = make_sato_experiment(options, direction, "transformer", method)
            experiments.append(
                replace(experiment, name=experiment.name.replace("/", "/bt-"), dataset=dataset)
            )
    return experiments


def list_iwslt14(options: TableOptions) -> list[Experiment]:
    """List fairseq's benchmark Transformer, alone and with each method."""
    return [
        Experiment(
            f"iwslt14/transformer-{method}" if method else "iwslt14/transformer",
            make_dataset(options, "iwslt14", is_sampled=not is_tokenized(options)),
            "iwslt/transformer_iwslt14.sh",
            get_method_flags(options, method),
            get_splits(options, "test"),
        )
        for method in ("", *METHODS)
    ]


def list_equal_time(options: TableOptions) -> list[Experiment]:
    """List the methods and controls, each with an update count that equalises the training cost."""
    update_count = options.extra_options.get("--updates", "2" if options.size == "tiny" else "8000")
    if not re.fullmatch("[2-9]|[1-9][0-9]+", update_count):
        raise RecipeError(f"--updates must be an integer of 2 or more, not {update_count}")
    if get_flag_value(options.train_flags, "--max-update"):
        raise RecipeError(
            "this table derives --max-update for each row; set it with --updates, before the --"
        )

    encoder = options.extra_options.get("--encoder", DEFAULT_ENCODER)
    target_merges = split("--bpe-merges 2500") if options.size == "small" else []
    shape = split(
        "--encoder-embed-dim 256 --decoder-embed-dim 256 "
        "--encoder-ffn-embed-dim 512 --decoder-ffn-embed-dim 512"
    )
    learned = make_dataset(options, "equal-time"), ANNEALED_TRANSFORMER, list[str]()
    pretrained = (
        make_dataset(options, "equal-time-pretrained", [*target_merges, "--source-tokenizer", encoder]),
        "tatoeba/pretrained_transformer.sh",
        ([] if options.size == "tiny" else shape)
        + split("--max-tokens 1536 --dropout 0.15 --label-smoothing 0.1 --max-valid-steps 30"),
    )
    # The cost of an update, in forward passes. A baseline's is 3, so listing it with 6 halves its time.
    rows = [
        ("transformer", learned, 3, UNPERTURBED + split("--dropout 0.2")),
        ("half-time", learned, 6, UNPERTURBED),
        ("advt", learned, 6, ADVT),
        ("advt-epsilon-0", learned, 6, ADVT_EPSILON_0),
        ("r-drop", learned, 6, R_DROP),
        ("vat", learned, 8, VAT),
        ("vat-as-published", learned, 8, VAT + SATO_EPSILON),
        ("pretrained", pretrained, 6, UNPERTURBED),
        ("pretrained-advt", pretrained, 6, ADVT),
    ]
    return [
        Experiment(
            f"equal-time/{name}",
            dataset,
            script,
            [*method_flags, *model_flags, "--max-update", str(int(update_count) * 6 // update_cost)],
        )
        for name, (dataset, script, model_flags), update_cost, method_flags in rows
    ]


def list_defaults(options: TableOptions) -> list[Experiment]:
    """List the default AdvT and VAT for three models, and two controls for the LSTM."""
    short_pairs = make_dataset(options, "up-to-30-words", split("--max-length 30"))
    # These models are validated only after the last update, so checkpoint_best.pt is the last checkpoint.
    recurrent_flags = split(
        "--warmup-updates 100 --max-tokens 1024 --dropout 0.1 --validate-interval 100000 --max-valid-steps 25"
    ) + get_linear_decay_flags(options, 3000)
    hidden_sizes = (
        [] if options.size == "tiny" else split("--encoder-hidden-size 128 --decoder-hidden-size 256")
    )
    rnnsearch_flags = hidden_sizes + split("--clip-norm 5 --label-smoothing 0.1 --lr 3e-3") + recurrent_flags
    transformer_flags = ["--max-update", get_max_update(options, 8000)]
    methods = {"": UNPERTURBED, "-advt": ADVT, "-vat": VAT}
    controls = {"-advt-epsilon-0": ADVT_EPSILON_0, "-vat-random": VAT_RANDOM}
    models = [
        (
            "transformer",
            make_dataset(options, "equal-time"),
            ANNEALED_TRANSFORMER,
            transformer_flags,
            methods,
        ),
        (
            "lstm",
            short_pairs,
            "iwslt/lstm.sh",
            ["--share-all-embeddings", *recurrent_flags],
            methods | controls,
        ),
        ("rnnsearch", short_pairs, "tatoeba/rnnsearch.sh", rnnsearch_flags, methods),
    ]
    return [
        Experiment(f"defaults/{model}{suffix}", dataset, script, flags + model_flags, report_group=model)
        for model, dataset, script, model_flags, variants in models
        for suffix, flags in variants.items()
    ]


TABLES = [
    Table("iwslt/table2", list_table2),
    Table("iwslt/table3", list_table3),
    Table(
        "iwslt/back_translation", list_back_translation, {"--monolingual": "PREFIX of the monolingual files"}
    ),
    Table("iwslt/iwslt14", list_iwslt14),
    Table(
        "iwslt/equal_time",
        list_equal_time,
        {"--updates": "the update count of a row with two passes (default: 8000)", **ENCODER_OPTION},
        has_paper_settings=False,
    ),
    Table("iwslt/defaults", list_defaults, has_paper_settings=False),
]

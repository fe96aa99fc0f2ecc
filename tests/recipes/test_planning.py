"""The commands that the recipes plan, checked with fairseq's and fairseq-advreg's own parsers."""

import sys

import pytest
from fairseq import options

from fairseq_advreg_tools.cli.main import build_parser
from recipes.experiments import TABLES
from recipes.runner.scripts import RECIPES_DIRECTORY
from tests.helpers.commands import ROOT, run_command
from tests.recipes.driver import find_commands, parse_training_commands, run_recipe

ROW_COUNTS = {
    "iwslt/table2": 14,
    "iwslt/table3": 16,
    "iwslt/back_translation": 16,
    "iwslt/iwslt14": 4,
    "iwslt/equal_time": 9,
    "iwslt/defaults": 11,
    "tatoeba/table3": 5,
    "tatoeba/table4": 10,
    "tatoeba/transfer": 8,
    "tatoeba/table9": 5,
    "tatoeba/low_resource": 26,
    "tatoeba/defaults": 24,
}


def plan_training(name, *arguments):
    return parse_training_commands(run_recipe(name, "--dry-run", *arguments))


@pytest.mark.parametrize("name", TABLES)
def test_table_plans_distinct_valid_commands_without_writing(name, tmp_path):
    output_directory = tmp_path / "it's $(touch me) & *"
    paper_flag = "--paper" if TABLES[name].has_paper_settings else ""
    arguments = ["--out", output_directory, f"--size full {paper_flag} --dry-run"]
    if name == "iwslt/back_translation":
        for language in ("de", "en", "fr"):
            (tmp_path / f"news.{language}").write_text("A sentence.\n")
        arguments += ["--monolingual", tmp_path / "news"]
    row_names, output = (
        run_command(RECIPES_DIRECTORY / f"{name}.sh", "--list").split(),
        run_recipe(name, *arguments),
    )
    assert len(set(row_names)) == ROW_COUNTS[name]
    assert not output_directory.exists()

    runs = parse_training_commands(output)
    assert len(runs) == len(find_commands(output, "fairseq-train"))
    assert len({str(vars(args) | {"save_dir": ""}) for args in runs.values()}) == len(runs)
    for args in runs.values():
        assert args.data.startswith(f"{output_directory}/data/")
        assert not args.fp16 and not args.cpu and args.patience < 0
        is_perturbed = args.criterion in ("adv_ce", "vat_kl") and args.adv_weight and args.adv_epsilon != 0
        if paper_flag and is_perturbed:
            assert (args.adv_norm, args.adv_epsilon) == ("sentence", 1)
    tool_commands = [command for command in find_commands(output, "fairseq-advreg") if ">" not in command[-1]]
    for command in tool_commands:
        build_parser().parse_args(command)
    prepared_directories = {f"{command[-1]}/bin" for command in tool_commands if command[0] == "prepare"}
    assert {args.data for args in runs.values()} <= prepared_directories
    reports = [command for command in tool_commands if command[0] == "report"]
    reported_directories = [path.replace("-paper/", "/") for command in reports for path in command[1:-2]]
    assert reported_directories == [f"{output_directory}/{row_name}/seed1" for row_name in row_names]


def test_runner_imports_neither_torch_nor_fairseq():
    code = "import sys, recipes.cli; print(sorted({'torch', 'fairseq'} & sys.modules.keys()))"
    assert run_command(f"'{sys.executable}' -c", f'"{code}"', PYTHONPATH=str(ROOT)) == "[]\n"


def test_model_script_passes_arguments_to_runner_unchanged(tmp_path):
    name, arguments = "iwslt/lstm", ["--dry-run", tmp_path / "it's *", tmp_path / "$run", "--seed 3 ''"]
    outputs = run_command(RECIPES_DIRECTORY / f"{name}.sh", *arguments), run_recipe(name, *arguments)
    (actual,), (expected,) = (find_commands(output, "fairseq-train") for output in outputs)
    expected[expected.index("--user-dir") + 1] = run_command("fairseq-advreg path").strip()
    assert actual == expected
    assert actual[-3:] == ["--seed", "3", ""]


def test_help_shows_script_comment_and_table_options():
    output = run_recipe("iwslt/equal_time", "--help")
    assert "at equal cost" in output and "--updates" in output and "--paper" not in output


def test_table_options_reach_their_commands():
    output = run_recipe(
        "iwslt/table2",
        "--dry-run --seeds '3 4' --row en-de/lstm --row '*/lstm-vat-dec' --generate-flags '--beam 7'",
        "--prepare-flags --train-size=9 -- --adv-epsilon 0.5 --lr 0.25 --vat-iterations=2 --critic-steps 3",
    )
    runs = parse_training_commands(output)
    assert list(runs) == [f"en-de/{row}/seed{seed}" for row in ("lstm", "lstm-vat-dec") for seed in (3, 4)]
    assert [(args.seed, args.lr) for args in runs.values()] == [(3, [0.25]), (4, [0.25])] * 2
    vat = runs["en-de/lstm-vat-dec/seed4"]
    assert (vat.adv_position, vat.adv_norm) == ("dec", "relative")
    assert (vat.adv_epsilon, vat.vat_iterations) == (0.5, 2)
    assert build_parser().parse_args(find_commands(output, "fairseq-advreg")[0]).train_size == 9
    generate_command = find_commands(output, "fairseq-generate")[-1]
    assert options.parse_args_and_arch(options.get_generation_parser(), generate_command).beam == 7


def test_user_flags_keep_baselines_unperturbed_and_rescale_schedules():
    flags = "--adv-weight 0.5 --adv-precision bf16 --max-update 900"
    runs = plan_training(
        "tatoeba/low_resource", f"--row ind/transformer --row 'all/pre*' -- {flags}"
    ).values()
    assert [args.adv_weight for args in runs] == [0, 0, 0.5, 0.5, 0]
    settings = {(args.adv_precision, args.max_update, int(args.total_num_update)) for args in runs}
    assert settings == {("bf16", 900, 900)}


def test_danish_subset_uses_small_language_schedule():
    runs = plan_training("tatoeba/low_resource", "--row ind/transformer --row dan/transformer")
    runs |= plan_training("tatoeba/defaults", "--row '*/tuned-transformer-vat'")
    small, large, danish_subset = ((args.max_update, args.weight_decay) for args in runs.values())
    assert danish_subset == small != large


def test_tuned_script_matches_table_baseline():
    (expected,) = plan_training("tatoeba/low_resource", "--row ind/transformer").values()
    directories = expected.data.removesuffix("/bin"), expected.save_dir
    runs = plan_training("tatoeba/tuned_transformer", *directories, "--criterion adv_ce --adv-weight 0")
    assert list(runs.values()) == [expected]


def test_baseline_uses_requested_precision():
    table = ["tatoeba/table4", "--paper --row 'ind/*'"]
    fp32_runs, bf16_runs = (plan_training(*table, flags) for flags in ("", "-- --adv-precision bf16"))
    assert list(fp32_runs) == list(bf16_runs) == ["ind/rnnsearch/seed1", "ind/lac-paper/seed1"]
    assert fp32_runs["ind/rnnsearch/seed1"].criterion == "label_smoothed_cross_entropy"
    assert [(args.criterion, args.adv_weight, args.adv_precision) for args in bf16_runs.values()] == [
        ("adv_ce", 0, "bf16"),
        ("wgan_gp_critic", 1, "bf16"),
    ]


@pytest.mark.parametrize(("paper_flag", "expected"), [("", ([1e-3], 2e-4)), ("--paper", ([1e-4], 1e-4))])
def test_transfer_lowers_learning_rates_only_with_paper(paper_flag, expected):
    _, child = plan_training("tatoeba/transfer", f"--row aze/transfer-both {paper_flag}").values()
    assert (child.lr, child.critic_lr) == expected


def test_kl_weight_reaches_only_rows_with_advt_term():
    runs = plan_training("iwslt/iwslt14", "-- --adv-kl-weight 2")
    assert [getattr(args, "adv_kl_weight", None) for args in runs.values()] == [None, 2, 0, 2]


def test_vat_gradient_reaches_only_rows_with_kl_term():
    runs = plan_training("iwslt/equal_time", "-- --vat-gradient both")
    row_names = [name.split("/")[1] for name, args in runs.items() if args.vat_gradient == "both"]
    assert row_names == ["r-drop", "vat", "vat-as-published"]


def test_equal_time_rows_have_equal_cost():
    for name, args in plan_training("iwslt/equal_time", "--updates 400").items():
        update_cost = 3 if not args.adv_weight else {"adv_ce": 6, "vat_kl": 8}[args.criterion]
        total_cost = 1200 if name.split("/")[1] in ("half-time", "pretrained") else 2400
        assert args.max_update == int(args.total_num_update) == total_cost // update_cost


def test_iwslt_defaults_schedule_ends_at_max_update():
    runs = plan_training("iwslt/defaults", "--row '*lstm*' --row '*-vat' -- --max-update 700").values()
    assert {(args.max_update, int(args.total_num_update), args.max_epoch) for args in runs} == {(700, 700, 0)}


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("tatoeba/table4", "--row ind/vat", "no row matches ind/vat"),
        ("tatoeba/table4", "--size huge", "not huge"),
        ("tatoeba/table4", "--seeds '1 x'", "not 1 x"),
        ("tatoeba/table4", "--seeds", "--seeds needs a value"),
        ("tatoeba/table4", "--out ''", "--out needs a value"),
        ("tatoeba/table4", "--max-epoch 3", "unknown option --max-epoch"),
        ("tatoeba/table4", "ind/lac", "unknown option ind/lac"),
        ("tatoeba/table4", "-- --seed 3", "--seeds"),
        ("tatoeba/table4", "-- --save-dir runs", "sets --save-dir"),
        ("tatoeba/table4", "-- --save-interval 7", "must divide --max-epoch 20"),
        ("tatoeba/table4", "", "contains ind.txt"),
        ("tatoeba/defaults", "--paper", "has no --paper"),
        ("iwslt/equal_time", "--updates 1e4", "not 1e4"),
        ("iwslt/equal_time", "-- --max-update 100", "with --updates"),
        ("iwslt/defaults", "-- --max-update 0", "--max-update of 1 or more, not 0"),
        ("iwslt/back_translation", "", "--monolingual"),
    ],
)
def test_table_rejects_invalid_input_before_writing(name, arguments, expected, tmp_path):
    (tmp_path / "aze.txt").touch()
    output = run_recipe(name, "--corpus", tmp_path, "--out", tmp_path / "out", arguments, succeeds=False)
    assert expected in output and output.count("\n") == 1
    assert not (tmp_path / "out").exists()

import pytest

from fairseq_advreg_tools.processes import get_flag_value
from fairseq_advreg_tools.training.plan import Method, choose_plan
from recipes.runner.scripts import RECIPES_DIRECTORY, ScriptVariables, read_declared_command


def make_plan(train_token_count=20_000, **fields):
    defaults = {
        "has_joint_dictionary": True,
        "has_gpu": False,
        "pretrained_encoder": None,
        "unlabeled_path": None,
    }
    return choose_plan(train_token_count=train_token_count, valid_token_count=2000, **defaults | fields)


@pytest.mark.parametrize(
    ("script", "plan"),
    [
        ("tatoeba/tuned_transformer.sh", make_plan()),
        ("iwslt/annealed_transformer.sh", make_plan(500_000)),
        ("tatoeba/pretrained_transformer.sh", make_plan(pretrained_encoder="xlm")),
    ],
)
def test_plan_has_the_settings_of_its_recipe(script, plan):
    command = read_declared_command(
        RECIPES_DIRECTORY / script, ScriptVariables(size="small"), "fairseq-train"
    )
    for flag in (
        "--arch",
        "--decoder-embed-dim",
        "--encoder-layers",
        "--lr",
        "--weight-decay",
        "--max-tokens",
    ):
        assert get_flag_value(plan.format_flags(), flag) == get_flag_value(command, flag) != ""


def test_method_depends_on_data_and_device(tmp_path):
    assert make_plan().method is make_plan(500_000).method is Method.PLAIN
    assert make_plan(500_000, has_gpu=True).method is Method.VAT
    flags = make_plan(500_000, unlabeled_path=tmp_path).format_flags()
    assert get_flag_value(flags, "--criterion") == "vat_kl"
    assert get_flag_value(flags, "--vat-unlabeled") == str(tmp_path)


@pytest.mark.parametrize(("seconds", "method"), [(30, Method.PLAIN), (200, Method.VAT)])
def test_schedule_fits_the_time(seconds, method):
    original = make_plan(has_gpu=True)
    plan = original.fit_to_time(seconds, seconds_per_update=0.1)
    assert plan.method is method
    assert 0.8 * seconds < plan.update_count * 0.1 * method.cost / original.method.cost < seconds
    assert get_flag_value(plan.format_flags(), "--total-num-update") == str(plan.update_count)


def test_long_time_limit_does_not_extend_the_schedule_without_bound():
    assert make_plan().fit_to_time(1e6, 0.1).update_count == 2 * make_plan().update_count


def test_user_component_replaces_its_dependent_flags():
    flags = make_plan().format_flags(["-a", "lstm", "--criterion=label_smoothed_cross_entropy"])
    assert not {"--encoder-layers", "--share-all-embeddings", "--adv-weight"} & set(flags)
    assert {"--adam-betas", "--total-num-update"} <= set(flags)

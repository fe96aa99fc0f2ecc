"""The commands of the README and the training guide run, and the manual's links resolve."""

import csv
import re

import pytest

from examples.synthetic_corpus import Grammar
from tests.helpers.commands import ROOT, parse_log_records, parse_output_column, run_command

CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = sorted(str(page.relative_to(ROOT)) for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])

# Each function wraps the command of its name and appends arguments, which override earlier values.
COMMAND_WRAPPERS = """
set -euo pipefail
cd "$(dirname "$0")"
fairseq-advreg() {
  case $1 in
    prepare) command fairseq-advreg "$@" corpus.txt --test-size 21 >prepare.log ;;
    train) command fairseq-advreg "$@" -- --max-update 2 >train.log ;;
    *) command fairseq-advreg "$@" ;;
  esac
}
fairseq-train() {
  command fairseq-train "$@" --max-update 2 --log-format json \
    --{en,de}coder-{layers=1,embed-dim=32,ffn-embed-dim=64} >train.log
}
fairseq-generate() { command fairseq-generate "$@" --max-len-b 5 >generate.log; }
fairseq-interactive() { command fairseq-interactive "$@" --max-len-b 5; }
exec >stdout
"""


@pytest.fixture
def working_directory(tmp_path):
    """A directory with one synthetic corpus, as Tatoeba's corpus.txt and as the README's pairs.csv."""
    grammar = Grammar(seed=1)
    pairs = [grammar.generate_pair() for _ in range(200)]
    (tmp_path / "corpus.txt").write_text("".join("\t".join(pair) + "\n" for pair in pairs), encoding="utf-8")
    with (tmp_path / "pairs.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("en", "da"), *pairs])
    return tmp_path


def find_shell_block(page, command):
    """Return the only shell block of `page` that contains `command`."""
    blocks = CODE_BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))
    (block,) = (code for language, code in blocks if language == "sh" and command in code)
    return block


def run_shell_commands(commands, directory):
    """Run `commands` in `directory` under COMMAND_WRAPPERS, and return the lines of their standard output."""
    (directory / "commands.sh").write_text(COMMAND_WRAPPERS + commands, encoding="utf-8")
    run_command("bash", directory / "commands.sh")
    return (directory / "stdout").read_text(encoding="utf-8").splitlines()


def assert_trained_with_vat(directory):
    last_epoch = parse_log_records((directory / "train.log").read_text(), "train")[-1]
    assert int(last_epoch["train_num_updates"]) == 2
    assert float(last_epoch["train_vat_loss"]) > 0


def test_readme_fairseq_command_trains_with_vat(working_directory):
    setup = "fairseq-advreg prepare tatoeba --source-lang qaa --out data\nln -s data/bin data-bin\n"
    run_shell_commands(setup + find_shell_block("README.md", "fairseq-train"), working_directory)
    assert_trained_with_vat(working_directory)


def test_readme_commands_train_and_translate(working_directory):
    commands = find_shell_block("README.md", "fairseq-advreg translate")
    assert len(run_shell_commands(commands, working_directory)) == 1


def test_training_guide_commands_prepare_train_and_translate(working_directory):
    commands = find_shell_block("docs/guides/training.md", "fairseq-interactive")

    (translation,) = run_shell_commands(commands, working_directory)

    assert_trained_with_vat(working_directory)
    assert len(parse_output_column((working_directory / "generate.log").read_text(), "H")) == 21
    # The last pipeline prints only the sentence, without fairseq's columns or subword marks.
    assert re.fullmatch(r"[^\t@]*", translation)


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def list_anchors(page):
    """Return the anchors that GitHub derives from the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def list_relative_links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", read_prose(page)) if "://" not in link]


def is_valid_link(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    assert [link for link in list_relative_links(ROOT / page) if not is_valid_link(ROOT / page, link)] == []


def test_readme_links_to_every_manual_page():
    manual = {page for page in PAGES if page.startswith("docs/")}
    assert manual
    assert manual <= set(list_relative_links(ROOT / "README.md"))

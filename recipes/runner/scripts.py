"""Evaluate a recipe script to obtain the fairseq commands that it declares through recipes/lib.sh."""

import functools
import os
import subprocess
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

from recipes.runner.errors import RecipeError
from recipes.runner.flags import Command

RECIPES_DIRECTORY = Path(__file__).parent.parent


@dataclass(frozen=True, kw_only=True)
class ScriptVariables:
    """The inputs of a script. Each field is passed in the environment, as ADVREG_RECIPE_<FIELD>."""

    size: str
    data_directory: Path | str = ""
    run_directory: Path | str = ""
    plugin_directory: str = ""
    max_update: str = ""
    source_tokenizer: str = ""
    checkpoint: Path | str = ""
    source_lang: str = ""
    target_lang: str = ""


def read_declared_command(script: Path, variables: ScriptVariables, program: str) -> Command:
    """Return the command of `program` that `script` declares. Raise RecipeError if the script fails."""
    words = map(os.fsdecode, _evaluate_script(script, variables).split(b"\0")[:-1])
    for word_count in words:
        command = list(islice(words, int(word_count)))
        if command[:1] == [program]:
            return command
    raise RecipeError(f"{script} has no `declare_command {program}` line")


@functools.cache
def _evaluate_script(script: Path, variables: ScriptVariables) -> bytes:
    environment = {f"ADVREG_RECIPE_{name.upper()}": str(value) for name, value in asdict(variables).items()}
    result = subprocess.run(["bash", script], env=os.environ | environment, capture_output=True, check=False)
    if result.returncode:
        raise RecipeError(os.fsdecode(result.stderr).strip() or f"{script} exited with {result.returncode}")
    return result.stdout


@functools.cache
def get_plugin_directory() -> str:
    """Return the --user-dir of the installed plugin, which may be another copy than this checkout's."""
    return os.fsdecode(subprocess.check_output(["fairseq-advreg", "path"])).removesuffix("\n")


def read_description(script: Path) -> str:
    """Return the comment block that follows the script's `#!` line, for --help."""
    lines = []
    for line in script.read_text(encoding="utf-8").splitlines()[1:]:
        if not line.startswith("#"):
            break
        lines.append(line.removeprefix("#").removeprefix(" "))
    return "\n".join(lines)

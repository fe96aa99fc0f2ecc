"""Run recipes in this process, and their commands in forked processes that have already imported fairseq."""

import io
import logging
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from fairseq import options

from recipes import cli
from recipes.experiments import TABLES
from recipes.runner import back_translation, model_run, processes
from recipes.runner.scripts import RECIPES_DIRECTORY
from tests.helpers.commands import ROOT, split_arguments
from tests.helpers.forked_training import FORKSERVER_CONTEXT


def run_recipe(name, *arguments, succeeds=True, child_hook=None):
    """Return the output of recipes/NAME.sh. Each forked command first calls `child_hook` with its argv."""
    script = str(RECIPES_DIRECTORY / f"{name}.sh")
    subcommand = "back-translate" if name == "iwslt/synthetic_pairs" else "model"
    prefix = ["table", script, name] if name in TABLES else [subcommand, script]
    forking = SimpleNamespace(run=lambda command, **options: _run_forked(command, child_hook, **options))
    output, status = io.StringIO(), 0
    with (
        redirect_stdout(output),
        redirect_stderr(output),
        patch.object(processes, "subprocess", forking),
        patch.object(model_run, "get_plugin_directory", _get_plugin_directory),
        patch.object(back_translation, "get_plugin_directory", _get_plugin_directory),
    ):
        try:
            cli.main([*prefix, *split_arguments(*arguments)])
        except SystemExit as error:
            status = error.code
    assert (status == 0) == succeeds, output.getvalue()[-3000:]
    return output.getvalue()


def find_commands(output, program):
    """Return the arguments of each line of a dry run that starts `program`."""
    return [shlex.split(line)[1:] for line in output.splitlines() if line.startswith(f"{program} ")]


def parse_training_commands(output):
    """Return fairseq's parsed arguments for each training command of a dry run, by SET/ROW/seedN."""
    commands = find_commands(output, "fairseq-train")
    parsed = (options.parse_args_and_arch(options.get_training_parser(), command) for command in commands)
    return {"/".join(args.save_dir.split("/")[-3:]): args for args in parsed}


def _get_plugin_directory():
    return str(ROOT / "fairseq_advreg")


def _run_forked(command, child_hook, *, stdout=None, stderr=None, check=False, **_options):
    """Replace `subprocess.run`. Output that is not redirected goes to `sys.stdout` and `sys.stderr`."""
    with tempfile.TemporaryDirectory() as directory:
        paths = Path(directory, "stdout"), Path(directory, "stderr")
        process = FORKSERVER_CONTEXT.Process(target=_execute_command, args=(command, paths, child_hook))
        process.start()
        process.join(600)
        process.kill()
        result = subprocess.CompletedProcess(command, process.exitcode, *map(Path.read_bytes, paths))
    for contents, file, default in ((result.stdout, stdout, sys.stdout), (result.stderr, stderr, sys.stderr)):
        if file is None:
            default.write(contents.decode())
        elif file != subprocess.PIPE:
            file.write(contents)
    if check:
        result.check_returncode()
    return result


def _execute_command(command, output_paths, child_hook):
    for descriptor, path in enumerate(output_paths, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.stdout.reconfigure(line_buffering=True)
    sys.argv = command
    if child_hook:
        child_hook(command)
    if command[0] == "fairseq-advreg":
        logging.root.setLevel("WARNING")
        import_module("fairseq_advreg_tools.cli.main").main(command[1:])
    elif command[0].startswith("fairseq-"):
        logging.basicConfig(force=True, level="INFO", stream=sys.stdout)
        import_module(command[0].replace("fairseq-", "fairseq_cli.")).cli_main()
    else:
        os.execvp(command[0], command)

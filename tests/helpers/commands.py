"""Run the installed commands in subprocesses, and parse their output."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]
PLUGIN_FLAGS = ["--user-dir", ROOT / "fairseq_advreg"]
LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
SMALL_TRANSFORMER = (
    "--arch transformer --share-all-embeddings --encoder-layers 1 --decoder-layers 1 "
    "--encoder-embed-dim 64 --decoder-embed-dim 64 --encoder-ffn-embed-dim 128 --decoder-ffn-embed-dim 128 "
    "--encoder-attention-heads 4 --decoder-attention-heads 4 --label-smoothing 0.1"
)
TRAINING_FLAGS = (
    "--cpu --optimizer adam --lr 3e-3 --max-tokens 400 --num-workers 0 --log-format json "
    "--no-epoch-checkpoints"
)


def split_arguments(*command):
    """Split each string in `command` with shell rules. Each path stays one argument."""
    return [
        argument
        for part in command
        for argument in (shlex.split(part) if isinstance(part, str) else [str(part)])
    ]


def start_command(*command, **environment):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.Popen(
        split_arguments(*command),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, "PATH": path, **environment},
    )


def wait_for_output(process, succeeds=True):
    try:
        output = process.communicate(timeout=600)[0]
    finally:
        process.kill()
    assert (process.returncode == 0) == succeeds, output[-3000:]
    return output


def run_command(*command, succeeds=True, **environment):
    return wait_for_output(start_command(*command, **environment), succeeds)


def run_training(data_directory, directory, flags, succeeds=True):
    return run_command(
        "fairseq-train",
        data_directory / "bin",
        *PLUGIN_FLAGS,
        "--save-dir",
        directory,
        TRAINING_FLAGS,
        flags,
        succeeds=succeeds,
    )


def load_checkpoint(directory, name="last"):
    return torch.load(directory / f"checkpoint_{name}.pt")


def filter_used_weights(weights):
    """Drop the uninitialized buffer of older fairseq builds, and 0.12.2's copies for its fused encoder."""
    unused = re.compile(r".*\._float_tensor|encoder\.layers\.\d+\.\w+_(weight|bias)")
    return {name: value for name, value in weights.items() if not unused.fullmatch(name)}


def parse_log_records(output, tag):
    """Return the records that --log-format json printed for "train", "train_inner" or "valid"."""
    return [
        json.loads(line.split(f"| {tag} | ")[1]) for line in output.splitlines() if f"| {tag} | {{" in line
    ]


def parse_output_column(output, kind, column=-1):
    """Return `column` of fairseq-generate's lines with the prefix `kind`, such as "H", by sentence id."""
    rows = [line.split("\t") for line in output.splitlines() if line.startswith(f"{kind}-")]
    return [row[column] for row in sorted(rows, key=lambda row: int(row[0][2:]))]

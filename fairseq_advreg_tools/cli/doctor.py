"""`fairseq-advreg doctor`: versions, devices and fairseq patches. Only this module imports the plugin."""

import argparse
import os
import platform
import sys
from collections.abc import Iterator
from importlib import metadata

from fairseq_advreg_tools.cli.console import exit_with_error, log_to_console
from fairseq_advreg_tools.plugin_path import find_plugin_directory

_FAIRSEQ_DISTRIBUTIONS = ("fairseq", "ve-fairseq", "fairseq-fixed")
_LIBRARIES = ("torch", "numpy", "hydra-core", "omegaconf", "sacrebleu", "sacremoses", "tokenizers")
_UNSAFE_LOADING_VARIABLE = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Configure the subcommand's parser."""
    parser.set_defaults(run=_run_doctor)


def _run_doctor(args: argparse.Namespace) -> None:
    distributions = [name for name in _FAIRSEQ_DISTRIBUTIONS if _get_version(name)]
    print("Versions")
    print(f"  Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    for name in ("fairseq-advreg", *(distributions or ["fairseq"]), *_LIBRARIES, "transformers"):
        print(f"  {name} {_get_version(name) or 'is not installed'}", flush=True)
    if len(distributions) > 1:
        exit_with_error(
            f"{' and '.join(distributions)} overwrite each other's files: uninstall all, then install one"
        )

    with log_to_console(sys.stderr):
        try:
            from fairseq_advreg.patches import PATCHES
        except Exception as error:  # an incompatible fairseq build can raise anything
            exit_with_error(f"the plugin does not load: {type(error).__name__}: {error}")
    print("Device", *_describe_devices(), sep="\n  ")
    print(f"Patches applied by --user-dir {find_plugin_directory()}")
    for patch in PATCHES:
        print(" ", f"{patch.summary} (fairseq builds: {patch.affected_versions})")
    if _UNSAFE_LOADING_VARIABLE in os.environ:
        print(
            f"Unset {_UNSAFE_LOADING_VARIABLE}: it lets checkpoints run code, and the plugin does not need it"
        )


def _get_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _describe_devices() -> Iterator[str]:
    import torch

    from fairseq_advreg.ops.cpu_features import emulates_bf16, should_use_onednn

    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        yield f"GPU {index}: {gpu.name}, {gpu.total_memory / 1e9:.0f} GB, CUDA {torch.version.cuda}"
    if not torch.cuda.is_available():
        yield "No GPU: " + ("CUDA finds none" if torch.version.cuda else "this torch is built without CUDA")
    yield f"CPU: {torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}"
    if should_use_onednn():
        yield "fp32 matmuls on the CPU use oneDNN"
    if emulates_bf16():
        yield "The CPU has no bf16 instructions, so --adv-precision bf16 is slow on it"

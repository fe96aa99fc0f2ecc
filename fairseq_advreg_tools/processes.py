"""Helpers for running fairseq's commands as child processes."""

import ctypes
import signal
import sys
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1
_MAX_MESSAGE_LENGTH = 1000


def get_child_options() -> dict[str, Any]:
    """Return `subprocess` options with which, on Linux, the child is killed if this process dies.

    Otherwise an orphaned fairseq-train would keep writing to a run directory whose lock has been released.
    """
    if sys.platform != "linux":
        return {}
    prctl = ctypes.CDLL(None).prctl
    return {"preexec_fn": lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)}


def describe_failure(program: str, status: int, log_path: Path) -> str:
    """Return a message with the nonzero exit `status` of `program` and the last line of its log."""
    with log_path.open(encoding="utf-8", errors="replace") as lines:
        last_line = "".join(deque(filter(str.strip, lines), maxlen=1)).strip()[:_MAX_MESSAGE_LENGTH]
    cause = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    return f"{program} {cause}. The last line of {log_path} is:\n{last_line}"


def get_flag_value(arguments: Sequence[str], flag: str, default: str = "") -> str:
    """Return the last value of `flag`, which is the one that fairseq uses, or `default`."""
    value = default
    for previous, argument in pairwise(["", *arguments]):
        if previous == flag:
            value = argument
        elif argument.startswith(f"{flag}="):
            value = argument.partition("=")[2]
    return value

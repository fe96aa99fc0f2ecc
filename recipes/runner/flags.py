"""Read and edit fairseq command lines without fairseq's parser."""

from collections.abc import Sequence
from itertools import pairwise

Command = list[str]

UNLABELED_FLAG = "--vat-unlabeled"


def has_flag(arguments: Sequence[str], flag: str) -> bool:
    """Return whether `arguments` contain `flag`, alone or as `flag=value`."""
    return any(argument.partition("=")[0] == flag for argument in arguments)


def remove_flag(arguments: Sequence[str], flag: str) -> list[str]:
    """Return `arguments` without any occurrence of `flag` and its one value."""
    return [
        argument
        for previous, argument in pairwise(["", *arguments])
        if flag not in (previous, argument.partition("=")[0])
    ]


def remove_path_arguments(command: Command, path_flag: str) -> list[str]:
    """Return the flags of `PROGRAM DATA FLAG...` without the script's --user-dir and `path_flag`.

    Run directories record the result, so they stay valid after a move. Only the first occurrence of each path
    flag is removed: a later one is the user's.
    """
    _program, _data_directory, *flags = command
    for flag in ("--user-dir", path_flag):
        if flag in flags:
            index = flags.index(flag)
            del flags[index : index + 2]
    return flags

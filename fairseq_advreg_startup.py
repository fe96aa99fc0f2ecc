"""Let fairseq be imported on Python 3.14+ and torch 2.16+, and keep it from dropping its last batch.

fairseq's commands import it before they read `--user-dir`, which is too late for these patches. So Python
calls `install` as it starts, through the `.start` and `.pth` files of this name. That adds to the start-up
time of every program, so this module has minimal imports, and acts only when fairseq is imported.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_Execute = Callable[[ModuleType], None]


def install() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def _execute_with_missing_type(module: ModuleType, execute: _Execute) -> None:
    """Execute `module` with `dataclasses._MISSING_TYPE`, which Python 3.15 removed."""
    import dataclasses
    from unittest.mock import patch

    with patch.object(dataclasses, "_MISSING_TYPE", type(dataclasses.MISSING), create=True):
        execute(module)


def _execute_with_optional_fields(module: ModuleType, execute: _Execute) -> None:
    """Patch `interpret_dc_type`, which detects `Optional[int]` by its repr: `int | None` on Python 3.14+."""
    from typing import Union, get_args, get_origin

    _execute_with_missing_type(module, execute)
    original = module.interpret_dc_type

    def interpret_dc_type(field_type: object) -> object:
        members = get_args(field_type)
        return (
            members[0] if get_origin(field_type) is Union and type(None) in members else original(field_type)
        )

    vars(module)["interpret_dc_type"] = interpret_dc_type


def _execute_without_torchscript(module: ModuleType, execute: _Execute) -> None:
    """Execute `module` with the identity function as `torch.jit.script`, which torch 2.16 removed."""
    from unittest.mock import patch

    with patch("torch.jit.script", lambda function: function, create=True):
        execute(module)


def _execute_with_last_batch(module: ModuleType, execute: _Execute) -> None:
    """Patch `batch_by_size`, so that a baseline without `--user-dir` sees the same sentences."""
    from contextlib import suppress
    from functools import partial

    execute(module)
    with suppress(ModuleNotFoundError):  # the checkout of an editable installation has been removed
        from fairseq_advreg_tools.batching import keep_last_batch

        vars(module)["batch_by_size"] = partial(keep_last_batch, module.batch_by_size)


_PATCHES = {
    "fairseq.data.data_utils": _execute_with_last_batch,
    "fairseq.dataclass.configs": _execute_with_missing_type,
    "fairseq.dataclass.utils": _execute_with_optional_fields,
    "fairseq.models.model_utils": _execute_without_torchscript,
}


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        _PATCHES[self.name](module, super().exec_module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _PATCHES else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec

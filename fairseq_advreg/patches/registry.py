"""Declare patches to fairseq, and wrap each of its attributes at most once."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

_applied: set["Patch"] = set()
_wrapped: set[tuple[object, str]] = set()


@dataclass(frozen=True)
class Patch:
    summary: str  # printed by `fairseq-advreg doctor`
    affected_versions: str
    apply: Callable[[], None]


def apply_patches(patches: Iterable[Patch]) -> None:
    """Apply each patch that has not been applied yet."""
    for patch in patches:
        if patch not in _applied:
            patch.apply()
            _applied.add(patch)


def wrap_attribute(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace the function or method `owner.name` by `wrapper(original, *args, **kwargs)`."""
    if (owner, name) in _wrapped:
        raise RuntimeError(f"{name} of {owner} already has a wrapper; extend that one")
    attribute = inspect.getattr_static(owner, name)
    is_descriptor = isinstance(attribute, classmethod | staticmethod)
    original = attribute.__func__ if is_descriptor else attribute

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, type(attribute)(call) if is_descriptor else call)
    _wrapped.add((owner, name))


def create_wrapper_patch(
    summary: str, affected_versions: str, *targets: tuple[object, str, Callable[..., Any]]
) -> Patch:
    """Return a patch that calls `wrap_attribute` with each of `targets`."""

    def apply() -> None:
        for target in targets:
            wrap_attribute(*target)

    return Patch(summary, affected_versions, apply)

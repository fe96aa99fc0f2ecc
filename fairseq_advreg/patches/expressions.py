"""Restrict the expressions that fairseq evaluates in flags and in a checkpoint's settings."""

import ast
import sys
from typing import Any

from fairseq_advreg.errors import InvalidConfigError
from fairseq_advreg.patches.registry import Patch

# No name, attribute, subscript or call is among these, so an expression can reach no function.
_ALLOWED_NODES = (
    *(ast.Expression, ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Load),
    *(ast.UnaryOp, ast.unaryop, ast.BinOp, ast.operator),
)


def evaluate_constant_expression(source: str) -> Any:
    """Evaluate literals and arithmetic. `ast.literal_eval` would reject fconv's `[(512, 3)] * 20`."""
    # A non-string raises TypeError, as in `eval`; fairseq's `eval_bool` relies on that.
    try:
        tree = ast.parse(str.strip(source), mode="eval")
    except SyntaxError as error:
        raise InvalidConfigError(f"the setting {source!r:.200} is not a valid expression") from error
    if not all(isinstance(node, _ALLOWED_NODES) for node in ast.walk(tree)):
        raise InvalidConfigError(
            f"the setting {source!r:.200}, from a flag or a checkpoint, could run code: "
            "only literals and arithmetic are evaluated"
        )
    return eval(compile(tree, "<setting>", "eval"), {"__builtins__": {}})


def _shadow_eval() -> None:
    """Shadow the built-in `eval` in fairseq's modules. Importing fairseq loads all that build a model."""
    for name, module in list(sys.modules.items()):
        if name.startswith("fairseq.") and module is not None:
            vars(module).setdefault("eval", evaluate_constant_expression)


PATCHES = (Patch("Evaluate only literals and arithmetic in a checkpoint's settings", "all", _shadow_eval),)

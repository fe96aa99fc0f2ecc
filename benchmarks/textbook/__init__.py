"""Reference implementations of the equations: the tests' oracle and the benchmark's baseline.

As a `--user-dir` it registers the `textbook_*` criterions and model. From the plugin it takes only the flags,
and the critic's layers.
"""

from . import lac, perturbations, r_drop, rnnsearch

__all__ = ["lac", "perturbations", "r_drop", "rnnsearch"]

"""Cache a frozen network's hidden states by batch: fairseq reuses the same batches in every epoch."""

from collections.abc import Callable

import torch
from torch import Tensor

MAX_CACHE_BYTES = 2**31


class StateCache:
    """The states of each batch of tokens, in main memory, separately for training and validation."""

    def __init__(self) -> None:
        self._states: dict[tuple[bool, torch.Size, bytes], Tensor] = {}
        self._byte_count = 0

    def get_or_compute(self, tokens: Tensor, training: bool, compute: Callable[[], Tensor]) -> Tensor:
        # Validation repeats its batches too, but a model that only decodes caches nothing.
        if not training and not self._states:
            return compute()
        key = training, tokens.shape, tokens.cpu().numpy().tobytes()
        if key in self._states:
            return self._states[key].to(tokens.device)
        states = compute()
        if self._byte_count + states.nbytes <= MAX_CACHE_BYTES:
            self._states[key] = states.cpu()
            self._byte_count += states.nbytes
        return states

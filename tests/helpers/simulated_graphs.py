"""A CPU stand-in for CUDA graph capture.

It records the operators and tensors of one call, and replays them without running any Python of that call.
Like a real graph, it therefore ignores new tensors and changed Python state, and rejects reads by the host.
"""

from contextlib import nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from fairseq_advreg.ops import cuda_graphs

HOST_READS = torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default


class SimulatedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def capture_begin(self, pool, capture_error_mode):
        self.random_state = torch.get_rng_state()
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        torch.set_rng_state(self.random_state)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator in HOST_READS:
            raise RuntimeError(f"{operator} is not permitted during capture")
        result = operator(*args, **kwargs or {})
        if not (operator.is_view or torch.Tag.inplace_view in operator.tags):
            tensors = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}, result))
            self.operations.append((operator, *tensors))
        return result

    def replay(self):
        with torch.no_grad():
            for operator, args, kwargs, result in self.operations:
                values = tree_leaves(operator(*args, **kwargs))
                for destination, value in zip(tree_leaves(result), values, strict=True):
                    if isinstance(value, torch.Tensor) and destination.data_ptr() != value.data_ptr():
                        destination.copy_(value)


def simulate_cuda_graphs(monkeypatch):
    monkeypatch.setattr(cuda_graphs, "CAPTURE_DEVICE_TYPE", "cpu")
    monkeypatch.setattr(torch.cuda, "CUDAGraph", SimulatedGraph)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    for name in ("Stream", "graph_pool_handle", "current_stream", "synchronize", "empty_cache"):
        monkeypatch.setattr(torch.cuda, name, Mock())

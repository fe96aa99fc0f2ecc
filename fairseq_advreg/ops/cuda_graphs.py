"""Replay a function of tensors as one CUDA graph per input shape."""

import gc
import logging
import time
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from fairseq_advreg.ops.flat_gradient import compute_relative_error

logger = logging.getLogger(__name__)

CAPTURE_DEVICE_TYPE = "cuda"
# A replay runs the same kernels on the same random numbers. Only the order of atomic additions differs.
REPLAY_TOLERANCE = 0.05


class CaptureError(RuntimeError):
    """Compilation, capture or the comparison with an eager run failed. The accumulator is unchanged."""


@dataclass(frozen=True)
class _Graph:
    graph: torch.cuda.CUDAGraph
    inputs: list[Any]
    outputs: list[Any]
    output_structure: Any


class GraphedFunction:
    """Wraps `function`, whose only side effects are to draw random numbers and to add to `accumulator`.

    Arguments and results are nested containers of tensors and hashable constants. Each combination of tensor
    shapes and constants is captured on first use. All graphs share one memory pool and their input and output
    buffers, so memory follows the largest shape and not the number of shapes.
    """

    def __init__(self, function: Callable[..., Any], accumulator: Tensor, name: str) -> None:
        self.function, self.accumulator, self.name = function, accumulator, name
        self.graphs: dict[Hashable, _Graph] = {}
        self._buffers: dict[Hashable, Tensor] = {}
        self._pool = torch.cuda.graph_pool_handle()
        # The allocator reuses memory only within a stream, and a destroyed graph frees its stream's cuBLAS
        # workspace. So the graphs of one function, which are destroyed together, share one stream.
        self._stream = torch.cuda.Stream(accumulator.device)
        gc.collect()  # frees the graphs of an earlier function, which are in a reference cycle

    def __call__(self, *arguments: Any) -> Any:
        values, structure = tree_flatten(arguments)
        key = tuple((value.shape, value.dtype) if isinstance(value, Tensor) else value for value in values)
        if key not in self.graphs:
            self.graphs[key] = self._create_graph(values, structure)
        graph = self.graphs[key]
        _copy_tensors(graph.inputs, values)
        graph.graph.replay()
        outputs = [value.clone() if isinstance(value, Tensor) else value for value in graph.outputs]
        return tree_unflatten(outputs, graph.output_structure)

    def _create_graph(self, values: list[Any], structure: Any) -> _Graph:
        start_time, accumulated = time.perf_counter(), self.accumulator.clone()
        stream, caller_stream = self._stream, torch.cuda.current_stream(self.accumulator.device)
        try:
            inputs = self._get_buffers("input", values)
            _copy_tensors(inputs, values)
            stream.wait_stream(caller_stream)
            with torch.cuda.stream(stream):
                graph = self._capture_and_verify(inputs, structure)
        except Exception as error:
            cause = error.__context__ or error  # an invalid operation also makes the end of the capture raise
            raise CaptureError(f"{type(cause).__name__}: {cause}") from error
        finally:
            caller_stream.wait_stream(stream)
            self.accumulator.copy_(accumulated)
        seconds = time.perf_counter() - start_time
        logger.info("captured CUDA graph %d of the %s in %.1f s", len(self.graphs) + 1, self.name, seconds)
        return graph

    def _capture_and_verify(self, inputs: list[Any], structure: Any) -> _Graph:
        def run() -> Any:
            return self.function(*tree_unflatten(inputs, structure))

        def measure_addend(function: Callable[[], Any]) -> Tensor:
            self.accumulator.zero_()
            with preserve_random_state(self.accumulator.device):
                function()
            return self.accumulator.clone()

        # Compilation, autotuning and the creation of library handles cannot happen during capture.
        with preserve_random_state(self.accumulator.device):
            outputs, output_structure = tree_flatten(run())
        outputs = self._get_buffers("output", outputs)
        expected = measure_addend(run)
        graph = _capture(lambda: _copy_tensors(outputs, tree_flatten(run())[0]), self._pool)
        error = compute_relative_error(measure_addend(graph.replay), expected)
        if not error <= REPLAY_TOLERANCE and expected.isfinite().all():
            raise ValueError(f"the replayed gradient has relative error {error:.2g} against an eager run")
        return _Graph(graph, inputs, outputs, output_structure)

    def _get_buffers(self, role: str, values: list[Any]) -> list[Any]:
        """Replace each tensor in `values` by a view of a buffer that all graphs share."""
        views = list(values)
        for index, value in enumerate(values):
            if isinstance(value, Tensor):
                key, size = (role, index, value.dtype), value.numel()
                if key not in self._buffers or len(self._buffers[key]) < size:
                    self._buffers[key] = value.new_empty(2 ** (size - 1).bit_length())
                views[index] = self._buffers[key][:size].view(value.shape)
        return views


def supports_capture(tensor: Tensor) -> bool:
    return tensor.device.type == CAPTURE_DEVICE_TYPE


def preserve_random_state(device: torch.device) -> AbstractContextManager:
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def _copy_tensors(destinations: list[Any], sources: list[Any]) -> None:
    for destination, source in zip(destinations, sources, strict=True):
        if isinstance(source, Tensor):
            destination.copy_(source)


def _capture(function: Callable[[], object], pool: Any) -> torch.cuda.CUDAGraph:
    """Capture `function` on the current stream."""
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # the pool cannot reuse the memory that the eager runs left cached
    graph = torch.cuda.CUDAGraph()
    was_collecting = gc.isenabled()
    gc.disable()  # destroying another graph would invalidate this capture
    try:
        # "thread_local" lets the data loader's pin-memory thread call CUDA meanwhile.
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            function()
        finally:
            _end_capture(graph, pool)
    finally:
        if was_collecting:
            gc.enable()
    return graph


def _end_capture(graph: torch.cuda.CUDAGraph, pool: Any) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        # After an invalid operation, torch leaves the allocator and the random generator in capture mode.
        if pool is not None:
            with suppress(AttributeError, RuntimeError):
                torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
            _capture(lambda: torch.rand(1, device="cuda"), None)
        raise

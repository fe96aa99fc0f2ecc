"""The Triton kernels, in Triton's interpreter and through its compiler."""

import shlex
import sys

import pytest

from tests.helpers.commands import ROOT, run_command

triton = pytest.importorskip("triton", minversion="3.7")  # earlier interpreters fail on current numpy

INTERPRET = """
import torch
from fairseq_advreg.ops import attention, triton_attention
from tests.devices import test_attention

def attend(mask, query, key, value, rate):
    rate = torch.tensor(rate) if rate else None
    return triton_attention.RangeAttention.apply(query, key, value, *mask, rate)

attention.KeyRanges.attend = attend
test_attention.test_attention_matches_dense_attention("cpu", torch.float32, 12, 1e-5)
test_attention.test_attention_dropout_uses_one_mask_in_both_directions("cpu")
print("passed")
"""


def test_interpreted_kernels_match_dense_attention():
    """The interpreter is selected when Triton is imported, so this needs a process of its own."""
    assert run_command(
        sys.executable, "-c", shlex.quote(INTERPRET), TRITON_INTERPRET="1", PYTHONPATH=str(ROOT)
    ).endswith("passed\n")


def get_argument_type(name, constants):
    if name in constants:
        return "constexpr"
    if name.endswith(("_stride", "_count")):
        return "i32"
    types = {"seed": "*i64", "scale": "fp32", "rate": "*fp32", "log_sums": "*fp32", "deltas": "*fp32"}
    return "*i32" if name.endswith("_ranges") else types.get(name, "*fp16")


@pytest.mark.parametrize("name", ["_forward_kernel", "_query_gradient_kernel", "_key_gradient_kernel"])
def test_kernel_compiles_for_hopper(monkeypatch, tmp_path, name):
    from triton.backends.compiler import GPUTarget

    from fairseq_advreg.ops import triton_attention

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = getattr(triton_attention, name)
    blocks = {"OUTER": triton_attention.OUTER_BLOCK, "INNER": triton_attention.INNER_BLOCK}
    constants = {"HEAD_DIM": 128, "TILE_DIM": 128, **blocks}
    signature = {argument: get_argument_type(argument, constants) for argument in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    options = {"num_warps": triton_attention.WARP_COUNT, "num_stages": triton_attention.STAGE_COUNT}
    assert triton.compile(source, GPUTarget("cuda", 90, 32), options).metadata.shared <= 99 * 1024

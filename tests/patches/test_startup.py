"""The start-up hook, in an environment where the plugin is installed."""

import sys
from pathlib import Path

from tests.helpers.commands import run_command


def run_python(tmp_path, code):
    (tmp_path / "program.py").write_text(code)
    return run_command(Path(sys.executable), tmp_path / "program.py")


def test_startup_hook_imports_neither_torch_nor_fairseq(tmp_path):
    modules = run_python(tmp_path, "import sys; print(*sys.modules)").split()
    assert [name for name in modules if name.startswith(("torch", "fairseq"))] == ["fairseq_advreg_startup"]


def test_startup_hook_patches_fairseq_without_changing_other_modules(tmp_path):
    run_python(
        tmp_path,
        """
import dataclasses, torch
def get_patched_attributes():
    return getattr(dataclasses, "_MISSING_TYPE", None), getattr(torch.jit, "script", None)
before = get_patched_attributes()

from fairseq import options
from fairseq.models.model_utils import coalesce

assert get_patched_attributes() == before
assert options.get_training_parser().parse_args(["--max-tokens", "7"]).max_tokens == 7  # an Optional[int]
assert coalesce(None, torch.ones(1)).tolist() == [1]

import sys
from fairseq.data import data_utils
assert "fairseq_advreg" not in sys.modules
batches = data_utils.batch_by_size(range(21), lambda _: 1, max_sentences=8, required_batch_size_multiple=8)
assert [len(batch) for batch in batches] == [8, 8, 5]
""",
    )

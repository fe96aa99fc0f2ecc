import sys
from pathlib import Path

import pytest

from tests.helpers.commands import ROOT, run_command

pytestmark = pytest.mark.skipif(
    Path(sys.prefix).resolve() != (ROOT / ".venv").resolve(),
    reason="it would install an environment of its own",
)


def test_quickstart_trains_within_a_time_limit_and_translates(tmp_path):
    output = run_command(ROOT / "examples/quickstart.sh", OUT=str(tmp_path / "out put"), MINUTES="1.3")
    assert "SYNTHETIC" in output and "--stop-time-hours" in output and "chrF" in output
    assert output.splitlines()[-2] == (tmp_path / "out put/data/raw/valid.qaa").read_text().splitlines()[0]

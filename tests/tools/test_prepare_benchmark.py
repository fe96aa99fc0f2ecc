import sys

from tests.helpers.commands import ROOT, run_command


def test_benchmark_measures_prepare_command(write_file, pairs):
    write_file("all.en", [pair[:1] for pair in pairs])
    prefix = write_file("all.id", [pair[1:] for pair in pairs]).with_suffix("")
    output = run_command(
        sys.executable, ROOT / "benchmarks/prepare_speed.py", prefix, "en id --pairs 100 --keep-overlap"
    )
    size, *measurements = output.splitlines()[-1].strip("| ").split(" | ")
    assert size == "100"
    assert [float(measurement) > 0 for measurement in measurements] == [True] * 3

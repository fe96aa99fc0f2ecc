"""Time decoding with RNNsearch against fairseq's LSTM of the same sizes, and the plugin's start-up."""

import argparse
import re
import shlex
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.running import QUICK_TRAINING, print_header, print_row, run_command

PLUGIN = ("--user-dir", Path(__file__).resolve().parents[1] / "fairseq_advreg")
SIZES = "--encoder-embed-dim 128 --decoder-embed-dim 128 --encoder-hidden-size 768 --decoder-hidden-size 768"
MODELS = {
    "LSTM": f"--arch lstm {SIZES} --encoder-bidirectional --decoder-out-embed-dim 768",
    "RNNsearch": f"--arch rnnsearch {SIZES}",
}


def run_fairseq(command: str, *arguments: object) -> str:
    return run_command(Path(sys.executable).with_name(f"fairseq-{command}"), *arguments)


def measure_decoding_speed(data: Path, model: str, length: int, extra: list[str]) -> float:
    with tempfile.TemporaryDirectory() as directory:
        training = f"{model} {QUICK_TRAINING} --batch-size 8 --max-update 1 --no-save-optimizer-state"
        run_fairseq("train", data / "bin", *PLUGIN, "--save-dir", directory, *shlex.split(training))
        # A fixed length makes untrained models do the same work as each other, and as trained ones.
        decoding = f"--beam 5 --min-len {length} --max-len-a 0 --max-len-b {length} --max-tokens 2048"
        checkpoint = Path(directory, "checkpoint_last.pt")
        output = run_fairseq(
            "generate", data / "bin", *PLUGIN, "--path", checkpoint, *decoding.split(), *extra
        )
    (rate,) = re.findall(r"([\d.]+) tokens/s", output)
    return float(rate)


def measure_start_up_seconds(*flags: object) -> float:
    start = time.perf_counter()
    run_fairseq("train", *flags, "--help")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to fairseq-generate.")
    parser.add_argument("data", type=Path, help="a directory from `fairseq-advreg prepare`")
    parser.add_argument("--length", type=int, required=True, help="tokens in each translation")
    args, extra = parser.parse_known_args()

    print_header("", "Stock", "Plugin", "Plugin / stock")
    stock, plugin = (
        measure_decoding_speed(args.data, model, args.length, extra) for model in MODELS.values()
    )
    print_row("Decoding, tokens a second", f"{stock:,.0f}", f"{plugin:,.0f}", f"{plugin / stock:.2f}x")
    stock, plugin = (min(measure_start_up_seconds(*flags) for _ in range(3)) for flags in ((), PLUGIN))
    print_row("Start-up, seconds", f"{stock:.1f}", f"{plugin:.1f}", f"{plugin / stock:.2f}x")


if __name__ == "__main__":
    main()

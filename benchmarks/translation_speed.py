"""Time `fairseq-advreg translate` against `fairseq-interactive`, with one model and beam size."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import sacrebleu

from benchmarks.running import print_header, print_row
from fairseq_advreg_tools.fileio import read_lines
from fairseq_advreg_tools.plugin_path import find_plugin_directory
from fairseq_advreg_tools.translation.model_directory import ModelDirectory


def time_command(command: list[str], lines: list[str]) -> tuple[float, list[str]]:
    """Return the seconds from start to exit, and the translations of `lines`."""
    executable, text = Path(sys.executable).with_name(command[0]), "".join(f"{line}\n" for line in lines)
    start = time.perf_counter()
    result = subprocess.run([executable, *command[1:]], input=text.encode(), capture_output=True, check=True)
    seconds, output = time.perf_counter() - start, result.stdout.decode().split("\n")[:-1]
    if command[0] == "fairseq-interactive":
        output = [line.split("\t")[2] for line in output if line.startswith("D-")]
    return seconds, output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a directory from `fairseq-advreg train` or `export`")
    parser.add_argument("sources", type=Path, help="one sentence per line")
    parser.add_argument("references", type=Path)
    args = parser.parse_args()
    model, sources = ModelDirectory(args.model), read_lines(args.sources)
    references = read_lines(args.references)
    # fairseq-interactive gets its fastest settings: without a buffer it translates one sentence at a time.
    interactive = [
        "fairseq-interactive",
        str(model.dataset.binary_directory),
        "--path",
        str(model.checkpoint_path),
    ]
    interactive += [
        "--user-dir",
        str(find_plugin_directory()),
        "--tokenizer",
        "prepared",
        "--cpu",
        "--beam",
        "5",
    ]
    interactive += ["-s", model.config.source_lang, "-t", model.config.target_lang, "--max-len-a", "2"]
    interactive += ["--max-len-b", "12", "--buffer-size", "2000", "--max-tokens", "2048"]
    translate = ["fairseq-advreg", "translate", str(args.model)]
    commands = {
        "`fairseq-interactive`": interactive,
        "`translate --no-split --fp32`": [*translate, "--no-split", "--fp32"],
        "`translate`": translate,
    }

    print_header("Command", "Sentences a second", "Speed / fairseq", "One sentence (s)", "BLEU")
    baseline_seconds = None
    for name, command in commands.items():
        startup_seconds = min(time_command(command, sources[:1])[0] for _ in range(2))
        seconds, hypotheses = time_command(command, sources)
        baseline_seconds = baseline_seconds or seconds
        bleu = sacrebleu.corpus_bleu(hypotheses, [references], force=True).score
        print_row(
            name,
            f"{len(sources) / seconds:,.0f}",
            f"{baseline_seconds / seconds:.1f}x",
            f"{startup_seconds:.1f}",
            f"{bleu:.2f}",
        )


if __name__ == "__main__":
    main()

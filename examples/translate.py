"""Translate raw sentences from Python.

python examples/translate.py data/de-en checkpoints/checkpoint_best.pt "Das ist ein Satz." "Und noch einer!"
"""

import argparse
from pathlib import Path

import torch
from fairseq import checkpoint_utils, hub_utils

# Importing from fairseq_advreg registers the plugin, as --user-dir does.
from fairseq_advreg.corpora.pipeline import Pipeline


def translate(data_dir: Path, checkpoint: Path, sentences: list[str], beam: int = 5) -> list[str]:
    """Return the detokenized translation of each sentence. `data_dir` is the model's prepared dataset."""
    models, cfg, task = checkpoint_utils.load_model_ensemble_and_task(
        [str(checkpoint)], arg_overrides={"data": str(data_dir / "bin")}
    )
    translator = hub_utils.GeneratorHubInterface(cfg, task, models).eval()
    translator.to("cuda" if torch.cuda.is_available() else "cpu")
    pipeline = Pipeline(data_dir, task.cfg.source_lang, task.cfg.target_lang)
    outputs = translator.translate([pipeline.encode(sentence) for sentence in sentences], beam=beam)
    return [pipeline.decode(output) for output in outputs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path, help="directory written by `fairseq-advreg prepare`")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("sentences", nargs="+")
    args = parser.parse_args()
    print(*translate(args.data_dir, args.checkpoint, args.sentences), sep="\n")


if __name__ == "__main__":
    main()

"""The summary that is printed for a new dataset."""

from collections.abc import Iterator

from fairseq_advreg_tools.dataset import Manifest


def format_summary(manifest: Manifest) -> Iterator[str]:
    """Yield lines that say what was read, dropped and kept."""
    for name, corpus in manifest.inputs.items():
        yield f"Read {corpus.pairs:,} pairs from {' and '.join(corpus.sha256)} ({corpus.layout})"
        for reason, count in manifest.dropped[name].items():
            yield f"  dropped {count:,}: {reason}"
    suffixes = {split: f" ({name})" for split, name in manifest.sets.items()}
    split_sizes = (f"{count:,} {split}{suffixes.get(split, '')}" for split, count in manifest.kept.items())
    yield "Kept " + ", ".join(split_sizes)

    dictionary_sizes = ", ".join(f"{size:,} {code}" for code, size in manifest.dictionary.items())
    yield f"{_describe_segmentation(manifest)}; dictionary entries: {dictionary_sizes}"
    for name, counts in manifest.binarized.items():
        if counts["unknown"]:
            yield f"  {name}: {counts['unknown']:,} of {counts['tokens']:,} tokens are <unk> in bin"


def _describe_segmentation(manifest: Manifest) -> str:
    merge_count = manifest.bpe_merges
    if tokenizer_name := manifest.settings["source_tokenizer"]:
        target_segmentation = f"{merge_count:,} BPE merges" if merge_count else "word-level tokens"
        return f"Source: subwords of {tokenizer_name}; target: {target_segmentation}"
    return f"{merge_count:,} joint BPE merges" if merge_count else "Word-level tokens"

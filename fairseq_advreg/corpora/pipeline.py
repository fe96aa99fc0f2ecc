"""`--tokenizer prepared`: raw sentences as the input and output of fairseq's own commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from fairseq.data.encoders import register_tokenizer
from fairseq.dataclass import FairseqDataclass
from fairseq.utils import split_paths
from omegaconf import II

from fairseq_advreg_tools.pipeline import Pipeline

__all__ = ["Pipeline", "PreparedTokenizer"]


@dataclass
class PreparedTokenizerConfig(FairseqDataclass):
    # fairseq's config dataclasses cannot use `str | None`.
    data: Optional[str] = II("task.data")  # noqa: UP045
    source_lang: Optional[str] = II("task.source_lang")  # noqa: UP045
    target_lang: Optional[str] = II("task.target_lang")  # noqa: UP045


@register_tokenizer("prepared", dataclass=PreparedTokenizerConfig)
class PreparedTokenizer:
    """Applies the `Pipeline` of the task's prepared dataset. That includes BPE, so `--bpe` is not needed."""

    def __init__(self, cfg: PreparedTokenizerConfig) -> None:
        data_directory = Path(split_paths(cfg.data)[0]).resolve().parent
        pipeline = Pipeline(data_directory, cfg.source_lang, cfg.target_lang)
        self.encode, self.decode = pipeline.encode, pipeline.decode

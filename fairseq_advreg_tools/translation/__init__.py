"""Model directories: their export from checkpoints, and translation with them."""

from fairseq_advreg_tools.translation.translator import Translator

__all__ = ["Translator"]

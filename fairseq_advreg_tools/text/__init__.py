"""Sentence-level text processing. No module here imports torch or fairseq."""

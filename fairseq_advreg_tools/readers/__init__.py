"""Readers for corpus formats. Each returns a `Corpus` of normalized sentence pairs."""

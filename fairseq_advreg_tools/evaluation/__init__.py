"""Parsing, post-processing and scoring of hypotheses."""

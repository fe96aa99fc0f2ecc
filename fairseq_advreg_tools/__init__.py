"""Data preparation, evaluation and reports for fairseq-advreg. Importing this package has no side effects."""

"""Access to prepared datasets from fairseq."""

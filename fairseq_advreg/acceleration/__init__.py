"""Faster equivalents of fairseq's layers and optimizers. Their state dicts are the stock ones."""

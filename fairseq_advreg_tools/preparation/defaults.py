"""The default `PrepareConfig` fields of each source. This module imports nothing, so `--help` is fast."""

Defaults = dict[str, str | int]

TEXT_DEFAULTS: Defaults = {"tokenizer": "reversible", "case": "true", "max_length": 175}
IWSLT_DEFAULTS_BY_SETUP: dict[str, Defaults] = {
    "sato": {"tokenizer": "moses", "case": "true", "max_length": 50, "bpe_merges": 16_000},
    "iwslt14": {"tokenizer": "moses-escaped", "case": "lower", "max_length": 175, "bpe_merges": 10_000},
}

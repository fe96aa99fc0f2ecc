"""One `CorpusSource` implementation for each `prepare` subcommand. `base` defines the protocol."""

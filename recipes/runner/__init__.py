"""Plan and execute recipes. This package imports neither torch nor fairseq, so that it starts quickly."""

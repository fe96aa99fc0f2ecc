"""The `fairseq-advreg` command: argument parsing, console output and exit statuses."""

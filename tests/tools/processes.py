"""Runs `prepare` in a subprocess, forked from a server that has already imported fairseq."""

import logging
import multiprocessing
import os
import resource
import sys
import time

from fairseq_advreg_tools.cli.main import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "fairseq_advreg_tools.preparation.builder",
        "fairseq_advreg_tools.preparation.writer",
        "filelock",
        "pooch",
        "sacremoses",
    ]
)


def start_prepare(*args, log_path, max_file_bytes=None):
    arguments = ["prepare", *map(str, args)], dict(os.environ), log_path, max_file_bytes
    process = _CONTEXT.Process(target=_run_prepare, args=arguments, daemon=True)
    process.start()
    return process


def wait_for_exit(process):
    process.join(120)
    return process.exitcode


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def _run_prepare(arguments, environment, log_path, max_file_bytes):
    os.environ.update(environment)
    logging.root.handlers.clear()  # Importing fairseq in the server added a DEBUG handler.
    sys.stdout = sys.stderr = log_path.open("w", buffering=1)
    if max_file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    main(arguments)

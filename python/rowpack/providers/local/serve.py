"""The program that `engine` starts: llama.cpp's server on one model, until stdin closes.

It reads its settings from stdin, where other users cannot see the key, and writes its address to
stdout. It imports nothing of rowpack.
"""

import json
import os
import sys
from typing import Any

_ERRORS_ONLY = 1


def start(settings: dict[str, Any]) -> Any:
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = settings["file"]
    params.api_keys = [settings["key"]]
    params.n_ctx = settings["context_tokens"]
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    # On a CPU, more slots decode a little faster but each reads the shared instruction again.
    # One slot keeps that prefix from the last request, so it needs no other prompt cache.
    params.n_parallel = 1
    params.cache_ram_mib = 0
    params.cache_idle_slots = False
    # The server notices that a caller has gone only between batches.
    params.n_batch = params.n_ubatch = 128
    # A mapped file would stay resident beside the weights, which are repacked for the CPU.
    params.load_mode = xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE
    params.enable_reasoning = 0
    params.fit_params = params.warmup = params.ui = params.endpoint_slots = False
    params.verbosity = _ERRORS_ONLY
    return xllamacpp.Server(params)


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    sys.path[:] = settings["python_path"]
    # Whatever the library prints goes to the log, so that the address is the only line.
    with os.fdopen(os.dup(1), "w") as parent:
        os.dup2(2, 1)
        server = start(settings)
        print(server.listening_address, file=parent)
    sys.stdin.read()
    # Nothing needs saving, and an orderly stop would finish the request in hand.
    os._exit(0)


if __name__ == "__main__":
    main()

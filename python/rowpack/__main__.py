"""The start of the command's own process."""

import gc
import os
import sys


def start() -> None:
    if sys.argv[1:2] == ["reparse"]:
        # Some inputs need pyarrow, which loads NumPy and pandas if it can, and that is slow.
        sys.modules.setdefault("numpy", None)  # type: ignore[arg-type]
        gc.set_threshold(200_000)  # importing makes many objects, and none is garbage
        # Once glibc has freed a block this large, it reuses smaller ones and maps no new pages.
        bytes(30 << 20)
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # so that Arrow's are too
    from rowpack.cli.app import main

    try:
        main()
    finally:
        gc.freeze()  # spares the collector a walk over every module at exit


if __name__ == "__main__":
    start()

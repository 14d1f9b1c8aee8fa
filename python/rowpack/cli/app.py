"""The entry point: runs a command, and turns errors into messages and exit statuses."""

import io
import os
import signal
import stat
import sys
from typing import NoReturn

from rowpack.cli.console import ExitStatus, stderr
from rowpack.cli.direct import read_flags
from rowpack.cli.flags import call_with
from rowpack.cli.reparse import reparse
from rowpack.errors import RowpackError


def main() -> None:
    # A scheduler's polite stop saves the replies in flight, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # not nohup
        signal.signal(signal.SIGHUP, _hang_up)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _invoke()
    except RowpackError as error:
        is_usage = isinstance(error, ValueError | TypeError)
        _fail(str(error), ExitStatus.BAD_INPUT if is_usage else ExitStatus.STOPPED)
    except KeyboardInterrupt:
        _fail("Interrupted.")
    except BrokenPipeError:  # whoever reads the output has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(ExitStatus.STOPPED)
    except ModuleNotFoundError as error:
        _fail(f"The command needs {error.name}. Install rowpack without --no-deps.")
    except MemoryError:
        _fail("Out of memory. Saved answers are kept: free some, and run this again.")
    except OSError as error:
        _fail(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
    except Exception as error:
        if os.environ.get("ROWPACK_DEBUG"):
            raise
        _fail(
            f"Unexpected {type(error).__name__}: {error}. This is a fault in rowpack; saved "
            "answers are kept. Set ROWPACK_DEBUG=1 to see where it happened."
        )


def _hang_up(*_: object) -> NoReturn:
    """The terminal is gone. Its shell sends the signal again, which must not drop the replies."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if stat.S_ISCHR(os.fstat(2).st_mode):  # writing to it would now fail
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    raise KeyboardInterrupt


def _invoke() -> None:
    if sys.argv[1:2] == ["reparse"] and (values := read_flags(reparse, sys.argv[2:])):
        call_with(reparse, values)
        sys.exit(ExitStatus.OK)
    from rowpack.cli.commands import app_for

    try:
        # On Windows, Typer would put a variable's value in place of a prompt's $NAME or %NAME%.
        app_for(sys.argv[1:2])(prog_name="rowpack", windows_expand_args=False)
    except SystemExit as exit:
        if exit.code == 128 + signal.SIGINT:  # Typer's status for Ctrl-C
            raise KeyboardInterrupt from None
        raise


def _fail(message: str, code: ExitStatus = ExitStatus.STOPPED) -> NoReturn:
    stderr.print(f"rowpack: {message}")
    sys.exit(code)

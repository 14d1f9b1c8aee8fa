"""Running the command as a user does, in its own process."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "rowpack"]


def rowpack(*arguments, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, encoding="utf-8", **options
    )
    assert "Traceback" not in done.stderr and "Unexpected" not in done.stderr, done.stderr
    return done

"""A batch run's time and memory as the table grows: the command, against a stand-in provider.

Usage: python benches/batch_scale.py [ROWS ...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from standins.batch import BatchServer
from standins.command import COMMAND
from standins.model import answering

# A child's peak starts from its parent's, which holds the stand-in: a small process goes between.
MEASURE = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


def parity(text):
    return "odd" if int(text.split()[1]) % 2 else "even"


def measure(arguments, expected_status):
    """CPU seconds, and peak megabytes."""
    command = [sys.executable, "-c", MEASURE, *COMMAND, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    status, seconds, megabytes = map(float, done.stdout.split())
    assert status == expected_status, done.stderr
    return seconds, megabytes


def run(rows):
    with tempfile.TemporaryDirectory() as folder, BatchServer(answering(parity)) as server:
        table, output = os.path.join(folder, "in.csv"), os.path.join(folder, "out.csv")
        with open(table, "w") as file:
            file.write("text\n")
            file.writelines(
                f"Review {n} of a kettle that boils fast but leaks\n" for n in range(rows)
            )
        arguments = ["run", table, "-o", output, "-p", "{text}", "--choices", "odd,even", "--batch"]
        arguments += ["-m", "m", "--base-url", server.url, "--dialect", "anthropic"]
        submit = measure([*arguments, "--no-wait"], 4)
        for batch in server.batches:
            server.finish(batch)
        collect = measure(arguments, 0)
        with open(output) as file:
            next(file)
            assert sum(line.split(",")[1].strip('"') == parity(line) for line in file) == rows
    seconds, megabytes = submit[0] + collect[0], max(submit[1], collect[1])
    print(
        f"{rows:>9,} rows, {len(server.batches)} jobs: {submit[0]:.1f} s of CPU to submit, "
        f"{collect[0]:.1f} s to collect, {1e6 * seconds / rows:.0f} µs a row, "
        f"peak {megabytes:.0f} MB"
    )


if __name__ == "__main__":
    for size in sys.argv[1:] or ["100000", "1000000"]:
        run(int(size))

"""The command, killed, interrupted, and out of disk."""

import csv
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest

from rowpack import Store
from standins.command import COMMAND, rowpack
from standins.model import answering, rows_of

ROWS, PACK, IN_FLIGHT = 3000, 5, 4
SHOUT = answering(str.upper)
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and file limits")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in.csv").write_text("x\n" + "".join(f"r{row}\n" for row in range(ROWS)))
    return tmp_path


def arguments(server):
    job = ["run", "in.csv", "-p", "{x}", "-o", "out.csv", "-k", str(PACK)]
    return [*job, "-m", "m", "--base-url", server.url, "--concurrency", str(IN_FLIGHT)]


def start(server, folder, **options):
    command = [*COMMAND, *arguments(server)]
    return subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True, **options)


def is_whole(output):
    with output.open(newline="") as file:
        pairs = [(row["x"], row["answer"]) for row in csv.DictReader(file)]
    return pairs == [(f"r{row}", f"R{row}") for row in range(ROWS)]


def repeats(server):
    times = Counter(row for seen in server.requests for row in rows_of(seen.user) or [seen.user])
    return times.total() - len(times)


def wait_until(is_time, process):
    while not is_time() and process.poll() is None:
        time.sleep(0.001)


def test_kill_9_at_random_moments_loses_only_the_requests_in_flight(serve, folder):
    server, chance, kills = serve(latency=0.002), random.Random(1), 0
    store = folder / "out.csv.rowpack"
    for attempt in range(16):
        with start(server, folder) as process:
            if attempt % 4 == 0:  # while the store is being made, opened or filled with the rows
                lock = store.with_name(store.name + "-lock")
                lock.unlink(missing_ok=True)
                wait_until(lock.exists, process)
            else:  # while asking; the last time, while writing the output
                due = len(server.requests) + chance.randrange(1, 70)
                if attempt == 15:
                    due = (ROWS + repeats(server)) // PACK
                wait_until(lambda due=due: len(server.requests) >= due, process)
                kills += 1
            time.sleep(chance.random() * 0.02)
            process.kill()
        assert not (folder / "out.csv").exists() or is_whole(folder / "out.csv")
        assert repeats(server) <= kills * IN_FLIGHT * PACK
    assert rowpack(*arguments(server), cwd=folder).returncode == 0
    assert is_whole(folder / "out.csv")
    assert repeats(server) <= kills * IN_FLIGHT * PACK


@posix
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_saves_what_is_in_flight_and_says_how_to_go_on(stop, serve, folder):
    release = threading.Event()
    server = serve(lambda seen: (seen.number < 20 or release.wait(30)) and SHOUT(seen))
    (folder / "out.csv").write_text("an earlier output")
    with start(
        server, folder, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        wait_until(lambda: len(server.requests) == 20 + IN_FLIGHT, process)
        process.send_signal(stop)
        assert any("Stopping" in line for line in process.stderr)
        release.set()
        told = process.stderr.read()
    assert process.returncode == 1
    assert f"{24 * PACK} answered" in told and "same command again" in told
    assert (folder / "out.csv").read_text() == "an earlier output"
    assert rowpack(*arguments(server), cwd=folder).returncode == 0
    assert is_whole(folder / "out.csv")
    assert repeats(server) == 0


@posix
def test_a_full_disk_stops_the_run_with_no_reply_lost(serve, folder):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    # The replies are padded, so that those in flight would not fit in the room set aside.
    server = serve(lambda seen: SHOUT(seen) + " " * 4000, latency=0.05)
    done = rowpack(*arguments(server), "--concurrency", 64, cwd=folder, preexec_fn=limit_file_size)
    assert done.returncode == 1
    assert "the disk is full" in done.stderr
    assert 0 < len(server.requests) < ROWS // PACK
    assert Store(folder / "out.csv").status().answered == PACK * len(server.requests)
    server.latency = 0
    assert rowpack(*arguments(server), cwd=folder).returncode == 0
    assert Store(folder / "out.csv").calls().num_rows == len(server.requests)
    assert is_whole(folder / "out.csv")
    assert repeats(server) == 0


@posix
def test_closing_the_terminal_saves_what_is_in_flight(serve, folder):
    release = threading.Event()
    server = serve(lambda seen: (seen.number < 20 or release.wait(30)) and SHOUT(seen))
    window, terminal = os.openpty()
    with subprocess.Popen(
        [*COMMAND, *arguments(server)],
        cwd=folder,
        stderr=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: len(server.requests) == 20 + IN_FLIGHT, process)
        os.close(window)
        os.close(terminal)
        for _ in range(2):  # from the system, and from the shell
            process.send_signal(signal.SIGHUP)
            time.sleep(0.5)
        release.set()
    assert process.returncode == 1
    assert Store(folder / "out.csv").status().answered == PACK * len(server.requests)

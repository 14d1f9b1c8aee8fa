"""The command, in its own process: submitted, killed, interrupted and cancelled."""

import csv
import os
import signal
import subprocess
import sys
import time

import pytest

from batches.runs import KEY, dropping, first_batch, only, shout, texts
from rowpack import Store
from standins.command import COMMAND, rowpack
from standins.server import HANG_UP

# The command, but it dies with no chance to tidy up once it has recorded so many calls.
DYING = """
import itertools, os, sys
from rowpack.cli.app import main
from rowpack.store.sqlite import SqliteStore

record, numbers, last = SqliteStore.record, itertools.count(1), int(sys.argv.pop(1))
SqliteStore.record = lambda *call: record(*call) or (next(numbers) == last and os._exit(9))
main()
"""


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("THE_KEY", KEY)


def arguments(provider, rows):
    with open("in.csv", "w") as file:
        file.write("\n".join(["text", *texts(rows), ""]))
    model = ["-m", "m", "--base-url", provider.server.url, "--dialect", provider.name]
    job = ["-p", "{text}", "--rows-per-prompt", "4", "--key-env", "THE_KEY", *model]
    return ["run", "in.csv", "-o", "out.csv", "--batch", *job]


def written():
    with open("out.csv", encoding="utf-8-sig") as file:
        return [row["answer"] for row in csv.DictReader(file)]


def start_and_see_it_wait(provider, rows):
    process = subprocess.Popen(
        [*COMMAND, *arguments(provider, rows)], stderr=subprocess.PIPE, text=True
    )
    while not any(call.method == "GET" for call in provider.server.calls):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    return process


@only("gemini")
def test_submit_look_and_collect(provider):
    command = [*arguments(provider, 9), "--no-wait"]
    submitted = rowpack(*command)
    assert (submitted.returncode, os.path.exists("out.csv")) == (4, False)
    assert "pending" in rowpack("status", "out.csv.rowpack").stdout
    assert rowpack(*command).returncode == 0
    assert written() == [shout(text) for text in texts(9)]
    assert sorted(os.listdir()) == ["in.csv", "out.csv", "out.csv.rowpack"]


@only("openai", "anthropic", "gemini")
def test_a_kill_between_creating_and_recording_pays_once(provider):
    def kill(create):
        create()
        process.kill()
        return HANG_UP

    provider.server.around_create = kill
    command = arguments(provider, 9)
    process = subprocess.Popen([*COMMAND, *command])
    process.wait()
    provider.server.around_create = lambda create: create()
    assert rowpack(*command).returncode == 0
    assert written() == [shout(text) for text in texts(9)]
    assert len(provider.server.batches) == 1


@only("openai")
def test_kills_while_collecting_record_every_call_once(provider):
    lost = set(texts(2000)[1::40])
    provider.server.answer = dropping(lost)
    command = arguments(provider, 2000)
    for last in (250, 320):
        assert subprocess.run([sys.executable, "-c", DYING, str(last), *command]).returncode == 9
    assert rowpack(*command).returncode == 0
    assert written() == [shout(text) for text in texts(2000)]
    assert provider.paid == {text: 2 if text in lost else 1 for text in texts(2000)}
    usage = Store("out.csv").status().usage
    assert usage.calls == len(provider.server.lines) == 550
    provider.assert_counted(usage)


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
@only("openai")
def test_ctrl_c_leaves_the_batch_running_and_says_how_to_go_on(provider):
    provider.server.hold = True
    process = start_and_see_it_wait(provider, 9)
    process.send_signal(signal.SIGTERM)  # handled as Ctrl-C, which a background shell ignores
    said = process.communicate()[1]
    assert process.returncode == 1
    assert "again to collect" in said and "rowpack cancel out.csv.rowpack" in said
    assert provider.server.batches[0].ending == "completed"
    assert Store("out.csv").status().state == "pending"


@only("anthropic")
def test_cancel_stops_a_run_that_is_waiting(provider):
    provider.server.hold = True
    provider.server.plan = first_batch(runs=1)
    process = start_and_see_it_wait(provider, 9)
    rowpack("auth", "allow", provider.server.origin, "THE_KEY")
    cancelled = rowpack("cancel", "out.csv.rowpack")
    assert "cancelled with `rowpack cancel`" in process.communicate()[1]
    assert (cancelled.returncode, process.returncode) == (0, 1)
    assert "Cancelled 1 batch job" in cancelled.stderr and "4 answered" in cancelled.stderr
    assert sorted(os.listdir()) == ["in.csv", "out.csv.rowpack"]
    assert "nothing to cancel" in rowpack("cancel", "out.csv").stderr

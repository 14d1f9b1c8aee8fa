import json
import os
import subprocess
import sys
from datetime import date, timedelta

import pytest

from rowpack import ConfigurationError
from rowpack.questions import BudgetError, CallError, Client, Noul, fan_out
from standins.server import Response

REQUEST = {"state": "s", "questions": {"q": Noul("Late?")}}
SLOW = pytest.mark.parametrize("server", [{"latency": 0.02}], indirect=True)
# Each reply of the stand-in costs 100 input tokens, or $0.0000042.
# A request reserves a token for each of its bytes, and some more: 335 in all.
SEVEN_REQUESTS = [("max_requests", 7), ("max_input_tokens", 990), ("max_usd", 0.0000415)]


def ledger(home):
    return json.loads((home / "usage.json").read_text())


def successes(client, most=30):
    """How many requests get through, one after another."""
    return sum(o.ok for o in client.evaluate_many([REQUEST] * most, 1).results)


def test_twenty_attempts_by_default_failures_included(client, server, private_home):
    server.change = lambda request, reply: Response(500)
    with pytest.raises(CallError):
        client.evaluate(REQUEST)
    server.change = None
    assert successes(client) == 19
    with pytest.raises(BudgetError, match=r"max_requests \(20\)") as caught:
        client.evaluate(REQUEST)
    assert (caught.value.code, caught.value.cap) == ("budget", "max_requests")
    assert client.spent == (20, 1900, 0.00008)
    assert ledger(private_home) == {
        "version": 1,
        "days": {
            date.today().isoformat(): {
                "requestsStarted": 20,
                "requestsSucceeded": 19,
                "requestsFailed": 1,
                "inputTokens": 1900,
                "outputTokens": 95,
                "usd": pytest.approx(1900 * 0.042 / 1e6),
            }
        },
    }


@SLOW
@pytest.mark.parametrize("period", ["", "_per_day"])
@pytest.mark.parametrize(("cap", "limit"), SEVEN_REQUESTS)
def test_a_cap_holds_across_threads(endpoint, server, cap, limit, period):
    with Client(endpoint, **{cap + period: limit}) as client:
        outcomes = fan_out(range(16), lambda item, index: client.evaluate(REQUEST), 16)
    assert len(server.requests) == 7
    assert {o.error.cap for o in outcomes if not o.ok} == {cap + period}
    assert server.most_at_once > 1


CHILD = """
import sys
from rowpack.questions import Client, Endpoint, Noul
endpoint = Endpoint(label="x", host=sys.argv[1], key_env="GATEWAY_KEY", default_model="m")
with Client(endpoint, max_requests=None) as client:
    client.list_models()
    print(flush=True)
    sys.stdin.read()
    client.evaluate_many([{"state": "s", "questions": {"q": Noul("Late?")}}] * 40, 8)
"""


@SLOW
@pytest.mark.parametrize(("cap", "limit"), [("REQUESTS", "25"), ("INPUT_TOKENS", "2790")])
def test_a_daily_cap_holds_across_processes(
    endpoint, server, cap, limit, private_home, monkeypatch
):
    monkeypatch.setenv(f"ROWPACK_MAX_{cap}_PER_DAY", limit)
    command = [sys.executable, "-c", CHILD, server.origin]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    children = [subprocess.Popen(command, **pipes) for _ in range(3)]
    for child in children:
        child.stdout.readline()
        child.stdout.close()
    for child in children:
        child.stdin.close()
    assert [child.wait(60) for child in children] == [0, 0, 0]
    (day,) = ledger(private_home)["days"].values()
    assert (day["requestsSucceeded"], day["inputTokens"]) == (
        sent := len(server.requests),
        100 * sent,
    )
    # Another process's requests in flight count at their worst, so tokens may stop short.
    assert sent == 25 if cap == "REQUESTS" else 1 <= sent <= 25


FORKING = """
import os, sys
from rowpack.questions import Client, Endpoint, Noul
endpoint = Endpoint(label="x", host=sys.argv[1], key_env="GATEWAY_KEY", default_model="m")
client = Client(endpoint, max_requests=5)
request = {"state": "s", "questions": {"q": Noul("Late?")}}
client.evaluate(request)
if not os.fork():
    os._exit(client.evaluate_many([request] * 3).failures)
print(os.wait()[1], client.evaluate_many([request] * 3).failures)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_shares_its_parents_budget(endpoint, server):
    command = [sys.executable, "-c", FORKING, server.origin]
    assert subprocess.check_output(command, timeout=60).split() == [b"0", b"2"]
    assert len(server.requests) == 5


@pytest.mark.parametrize(
    ("variable", "option", "allowed"),
    [("2", None, 2), ("2", 3, 2), ("9", 3, 3), ("0", 3, 3), ("-1", 3, 3), ("lots", None, 5)],
)
def test_the_environment_only_lowers_a_daily_cap(
    endpoint, monkeypatch, recwarn, variable, option, allowed
):
    monkeypatch.setenv("ROWPACK_MAX_REQUESTS_PER_DAY", variable)
    with Client(endpoint, max_requests_per_day=option) as client:
        assert successes(client, 5) == allowed
    said = " ".join(str(each.message) for each in recwarn)
    assert ("caps nothing" in said) == (variable not in "29")


def test_a_day_counts_uncapped_clients_too(client, endpoint):
    assert successes(client, 3) == 3
    with Client(endpoint, max_requests_per_day=4, max_input_tokens_per_day=690) as capped:
        assert successes(capped) == 1
        with pytest.raises(BudgetError, match="max_requests_per_day"):
            capped.evaluate(REQUEST)


def test_old_days_do_not_count(endpoint, private_home):
    days = [(date.today() - timedelta(n)).isoformat() for n in range(40, -1, -1)]
    stored = {
        "days": {day: {"inputTokens": 999} for day in days[:-1]},
    }
    (private_home / "usage.json").write_text(json.dumps(stored))
    with Client(endpoint, max_input_tokens_per_day=490) as client:
        assert successes(client) == 2
    assert list(ledger(private_home)["days"]) == days[-31:]


@pytest.mark.parametrize("damage", ["{", "[]", '{"days": 3}', '{"days": {"%s": {"usd": "x"}}}'])
def test_a_damaged_ledger_is_empty(endpoint, private_home, damage):
    (private_home / "usage.json").write_text(damage.replace("%s", date.today().isoformat()))
    with Client(endpoint, max_requests_per_day=2) as client:
        assert successes(client) == 2


def test_a_ledger_that_cannot_be_written_stops_only_capped_clients(client, endpoint, private_home):
    (private_home / "usage.json").mkdir()
    assert successes(client, 1) == 1
    with Client(endpoint, max_usd_per_day=1) as capped:
        with pytest.raises(ConfigurationError, match="ROWPACK_HOME"):
            capped.evaluate(REQUEST)
        assert capped.spent.requests == 0

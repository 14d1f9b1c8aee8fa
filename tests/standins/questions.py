"""A stand-in System One service, and a chat model that answers typed questions.

TypeSafe's own wire schema judges every request. Unless a test says otherwise, an answer follows
from the state alone (see `weights`), so a test can tell whether it landed on the right row.
"""

import json
import re
import time
import zlib

from pydantic import ValidationError
from typesafe_sdk._schemas.models import SystemOneRequest

from standins.model import rows_of, write_reply
from standins.server import Response, Server

KEY = "stand-in-key-0123456789"
_EVALUATE = "/v1/systemone|/api/alpha/decisions|/provider/v1/systemone"


def weights(state, name, n):
    """Probabilities for `n` outcomes: 0.75 on one that the state and the question's id pick."""
    top = zlib.crc32(json.dumps([state, name]).encode()) % n
    return [0.75 if i == top else 0.25 / (n - 1) for i in range(n)] if n > 1 else [1.0]


def answer(state, name, question):
    kind, criteria = question["type"], question.get("criteria")
    if kind == "noul":
        return {"type": kind, "noul": weights(state, name, 2)[0]}
    p = weights(state, name, len(criteria))
    keys = list(criteria) if kind == "choice" else [str(level) for level in range(len(p))]
    shared = {"type": kind, "confidence": 0.5, "probabilities": dict(zip(keys, p, strict=True))}
    if kind == "choice":
        return shared | {"choice": keys[p.index(max(p))]}
    score = sum(level * weight for level, weight in enumerate(p))
    return shared | {"score": score, "legend": dict(zip(keys, criteria, strict=True))}


class QuestionServer(Server):
    """`change(request, reply)` may edit the reply in place, or return a `Response` instead."""

    def __init__(self, change=None, *, key=KEY, latency=0, input_tokens=100):
        super().__init__()
        self.change = change
        #: None accepts any key.
        self.key = key
        self.requests = []
        self.most_at_once = 0
        self._at_once = 0
        self._latency = latency
        self._input_tokens = input_tokens
        self.route("POST", _EVALUATE, self._evaluate)
        self.route("GET", "/v1/models", self._own_models)
        listed = {"data": [{"id": "typesafe/jev-1.13"}, {"id": 7, "name": "named"}, {"id": ""}]}
        self.route("GET", "/(?:api|provider)/v1/models", lambda call: Response(200, listed))

    def _refusal(self, call):
        sent = call.headers.get("authorization", "")
        if self.key is not None and sent != f"Bearer {self.key}":
            return Response(401, {"detail": f"Invalid credentials: {sent}"})
        return None

    def _own_models(self, call):
        model = {"name": "jev-latest", "description": "Stand-in", "release_date": "2026-01-01"}
        return self._refusal(call) or Response(200, {"models": [model]})

    def _evaluate(self, call):
        if refusal := self._refusal(call):
            return refusal
        try:
            SystemOneRequest.model_validate_json(call.body, strict=True, extra="forbid")
        except ValidationError as error:
            return Response(422, {"detail": json.loads(error.json())})
        request = call.json()
        with self.lock:
            self.requests.append(request)
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        time.sleep(self._latency)
        with self.lock:
            self._at_once -= 1
        reply = {
            "model": "jev-1.13.0",
            "usage": {"input_tokens": self._input_tokens, "output_tokens": 5},
            "answers": {n: answer(request["state"], n, q) for n, q in request["questions"].items()},
        }
        return (self.change and self.change(request, reply)) or Response(200, reply)


def stated(state, questions):
    """What a chat model would write for the same probabilities."""
    answers = {name: answer(state, name, question) for name, question in questions.items()}
    return {name: a.get("probabilities", a.get("noul")) for name, a in answers.items()}


def document_in(text):
    """The state in a chat request's user message."""
    return json.loads(re.fullmatch(r"<document>\n(.*)\n</document>", text)[1])


def chat_answering(questions, change=None):
    """A chat model for a table's requests. It answers those of `questions` that it is shown.

    `change(state, answers)` may edit one row's answers in place.
    """

    def model(request):
        messages = request if isinstance(request, list) else request.messages
        system, user = messages[0]["content"], messages[-1]["content"]
        asked = {n: q for n, q in questions.items() if f'{json.dumps(n)}:{{"description"' in system}

        def row(state):
            answers = stated(state, asked)
            if change:
                change(state, answers)
            return {"answers": answers}

        if rows := rows_of(user):
            return write_reply(enumerate((row(json.loads(text)) for text in rows), 1), "json")
        return json.dumps(row(document_in(user)))

    return model


def many_questions(count):
    return {f"q{n}": {"type": "noul", "instructions": f"Is it {n}?"} for n in range(count)}


def assert_right(table, questions, states):
    """Every row of an Arrow table has the answers that the stand-ins give for its own state."""
    for row, state in zip(table.to_pylist(), states, strict=True):
        assert (row["answer_ok"], row["answer_err"]) == (True, None), row
        for name, question in questions.items():
            right = answer(state, name, question)
            if question["type"] == "noul":
                assert row[f"{name}_probability"] == right["noul"], row
                assert row[name] is (right["noul"] > 0.5), row
            else:
                assert row[name] == right[question["type"]], row

"""A provider with the batch and chat routes of OpenAI, Groq, Anthropic, Gemini and Mistral."""

import itertools
import json
import random
import re
import time
from dataclasses import dataclass, field

from standins.batch_anthropic import AnthropicRoutes
from standins.batch_gemini import GeminiRoutes
from standins.batch_mistral import MistralRoutes
from standins.batch_openai import OpenAIRoutes
from standins.chat import ChatServer, Error, Text, error_body, reply_body
from standins.server import Response


@dataclass
class Batch:
    id: str
    dialect: str
    #: Each request's id, and what was seen of it.
    requests: list
    label: str | None = None
    file: str | None = None
    created: float = field(default_factory=time.time)

    # What follows is for a test's `plan` to set.
    #: Polls that find it still running.
    polls: int = 0
    #: completed, expired, cancelled or failed.
    ending: str = "completed"
    #: How many requests are answered before it expires or is cancelled.
    runs: int = 0
    #: Why it fails, in the dialect's own shape.
    error: object = None
    #: Polls that find it finished but with no result file yet.
    polls_without_results: int = 0
    #: Listings that leave it out.
    unlisted: int = 0
    #: A function from the result lines, as bytes, to those that are served.
    edit: object = None

    #: Once it has ended: each request's id and its `Error`, its reply's body, or None if not run.
    results: list | None = None

    @property
    def ended(self):
        return self.results is not None

    @property
    def succeeded(self):
        return sum(isinstance(result, dict) for _, result in self.results or ())

    @property
    def failed(self):
        return sum(isinstance(result, Error) for _, result in self.results or ())


class BatchServer(ChatServer):
    """`answer(seen)` is as for `ChatServer`, and `plan(batch)` may set each new batch's fate.

    A batch is answered when a poll finds it due, and its results come shuffled. While `hold` is
    set, no batch is due. `lines` are the requests answered in batches, `requests` the live ones.
    """

    def __init__(self, answer, plan=None, hold=False, latency=0.0):
        super().__init__(answer, latency)
        self.plan = plan
        self.hold = hold
        #: Called in place of creating a batch, with a function that does, and returns the reply.
        self.around_create = lambda create: create()
        #: The key that batch routes demand, if any.
        self.key = None
        self.page_size = 100
        self.batches = []
        self.lines = []
        self.files = {}
        self._numbers = itertools.count(1)
        self.batch_route("GET", r".*/batches", "openai", self._list)
        self.openai = OpenAIRoutes(self)
        self.anthropic = AnthropicRoutes(self)
        self.gemini = GeminiRoutes(self)
        self.mistral = MistralRoutes(self)

    def batch_route(self, method, pattern, dialect, handler):
        def guarded(call, *groups):
            names = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
            given = [call.headers.get(name, "").removeprefix("Bearer ") for name in names]
            # The address of an upload in progress is its own credential.
            if self.key is not None and self.key not in given and "upload_id" not in call.query:
                return self.refuse(dialect, 401, f"Incorrect API key provided: {''.join(given)}")
            with self.lock:
                return handler(call, *groups)

        self.route(method, pattern, guarded)

    def refuse(self, dialect, status, message):
        return Response(status, error_body(dialect, Error(status, message)))

    def new_id(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def create(self, dialect, prefix, requests, describe, **about):
        ids = [id for id, _ in requests]
        if len(set(ids)) < len(ids) or not all(re.fullmatch(r"[\w-]{1,64}", id) for id in ids):
            return self.refuse(dialect, 400, "request ids must be unique, short and plain")

        def create():
            batch = Batch(self.new_id(prefix), dialect, requests, **about)
            self.batches.append(batch)
            if self.plan:
                self.plan(batch)
            return Response(200, describe(batch))

        return self.around_create(create)

    def look_up(self, dialect, id, describe):
        batch = next((each for each in self.batches if each.id == id), None)
        return describe(batch) if batch else self.refuse(dialect, 404, f"no batch {id}")

    def poll(self, batch):
        if batch.ended:
            batch.polls_without_results = max(batch.polls_without_results - 1, 0)
        elif batch.polls:
            batch.polls -= 1
        elif not self.hold or batch.ending == "cancelled":
            self.finish(batch)
        return batch

    def cancel(self, batch):
        if not batch.ended:
            batch.ending = "cancelled"
        return batch

    def finish(self, batch):
        runs = {"completed": len(batch.requests), "failed": 0}.get(batch.ending, batch.runs)
        batch.results = [
            (id, self._answer_line(seen) if place < runs else None)
            for place, (id, seen) in enumerate(batch.requests)
        ]
        random.Random(len(self.lines)).shuffle(batch.results)

    def listed(self, dialect):
        """Newest first."""
        listed = []
        for batch in reversed(self.batches):
            if batch.dialect == dialect and not batch.unlisted:
                listed.append(batch)
            batch.unlisted = max(batch.unlisted - 1, 0)
        return listed

    def page(self, dialect, after, limit):
        """The batches after the one named, and whether more follow."""
        listed = self.listed(dialect)
        start = [batch.id for batch in listed].index(after) + 1 if after else 0
        end = start + min(int(limit), self.page_size)
        return listed[start:end], end < len(listed)

    def jsonl(self, batch, entries):
        lines = [json.dumps(entry, ensure_ascii=False).encode() for entry in entries]
        return b"".join(line + b"\n" for line in (batch.edit(lines) if batch.edit else lines))

    def entries_in(self, file):
        return [json.loads(line) for line in self.files[file].decode().splitlines()]

    def _list(self, call):
        """Two dialects list their batches at the same path."""
        is_gemini = "pageSize" in call.query or "x-goog-api-key" in call.headers
        return (self.gemini if is_gemini else self.openai).list(call)

    def _answer_line(self, seen):
        seen.number = len(self.lines)
        self.lines.append(seen)
        answer = self.answer(seen)
        if isinstance(answer, Error):
            return answer
        answer = (Text(answer) if isinstance(answer, str) else answer).within(seen.max_tokens)
        self.input_tokens += seen.input_tokens
        self.output_tokens += answer.output_tokens
        return reply_body(seen, answer)

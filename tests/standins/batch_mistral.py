"""Mistral's batch routes. Its files go by OpenAI's, and its SDK's own types judge a new job."""

import json

from standins.chat import Error, see
from standins.server import Response

ENDPOINT = "/v1/chat/completions"
_STATES = {"completed": "SUCCESS", "expired": "TIMEOUT_EXCEEDED"}


class MistralRoutes:
    def __init__(self, server):
        self.server = server
        for method, path, handler in [
            ("POST", "", self.create),
            ("GET", "", self.list),
            ("GET", r"/(\w+)", lambda _, id: self.show(id, server.poll)),
            ("POST", r"/(\w+)/cancel", lambda _, id: self.show(id, server.cancel)),
        ]:
            server.batch_route(method, f".*/batch/jobs{path}", "openai", handler)

    def create(self, call):
        from mistralai.client.models import CreateBatchJobRequest

        job = CreateBatchJobRequest.model_validate(call.json(), extra="forbid")
        (file,) = job.input_files
        entries = self.server.entries_in(file)
        assert job.endpoint == ENDPOINT
        assert {(*entry, entry["body"]["model"]) for entry in entries} == {
            ("custom_id", "body", job.model)
        }
        requests = [(e["custom_id"], see("openai", e["body"], call.headers)) for e in entries]
        about = {"label": (job.metadata or {}).get("rowpack"), "file": file}
        return self.server.create("mistral", "job", requests, self.describe, **about)

    def show(self, id, act):
        return self.server.look_up("openai", id, lambda b: Response(200, self.describe(act(b))))

    def list(self, call):
        size = min(int(call.query.get("page_size", 100)), self.server.page_size)
        start, listed = size * int(call.query.get("page", 0)), self.server.listed("mistral")
        data = list(map(self.describe, listed[start : start + size]))
        return Response(200, {"object": "list", "data": data, "total": len(listed)})

    def describe(self, batch):
        running = "CANCELLATION_REQUESTED" if batch.ending == "cancelled" else "RUNNING"
        has_files = batch.ended and not batch.polls_without_results
        return {
            "id": batch.id,
            "object": "batch",
            "endpoint": ENDPOINT,
            "input_files": [batch.file or "none"],
            "created_at": int(batch.created),
            "status": _STATES.get(batch.ending, batch.ending.upper()) if batch.ended else running,
            "errors": batch.error if batch.ended and batch.error else [],
            "output_file": self.result_file(batch, dict) if has_files else None,
            "error_file": self.result_file(batch, Error) if has_files else None,
            "total_requests": len(batch.requests),
            "completed_requests": batch.succeeded + batch.failed,
            "succeeded_requests": batch.succeeded,
            "failed_requests": batch.failed,
            "metadata": {"rowpack": batch.label} if batch.label else None,
        }

    def result_file(self, batch, kind):
        """A request that did not run has no line."""
        id = f"file-{kind.__name__}-{batch.id}"
        lines = [self.line(*pair) for pair in batch.results if isinstance(pair[1], kind)]
        if lines and id not in self.server.files:
            self.server.files[id] = self.server.jsonl(batch, lines)
        return id if lines else None

    def line(self, id, result):
        response = {"status_code": 200, "body": result}
        if isinstance(result, Error):
            body = json.dumps({"object": "error", "message": result.message})
            response = {"status_code": result.status, "body": body}
        return {"id": f"batch-{id}", "custom_id": id, "response": response, "error": None}

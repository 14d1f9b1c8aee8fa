"""Gemini's batch routes."""

import re

from standins.chat import Error, see
from standins.server import Response

GRPC_CODES = {400: 3, 403: 7, 404: 5, 429: 8, 504: 4}
STATES = {"completed": "SUCCEEDED", "expired": "EXPIRED", "cancelled": "CANCELLED"}
CHUNK = 8 * 2**20


class GeminiRoutes:
    def __init__(self, server):
        self.server = server
        #: Looks at a new upload that find it still being processed.
        self.processing_polls = 0
        self.state_prefix = "BATCH_STATE_"
        self._uploads = {}
        for method, path, handler in [
            ("POST", r"/upload/v1\w*/files", self.upload),
            ("GET", r"/(files/up\d+)", lambda _, name: Response(200, self.file(name))),
            ("DELETE", r"/(files/up\d+)", self.delete),
            ("GET", r"/files/batch-(\w+):download", self.redirect),
            ("GET", r"/media/(\w+)", lambda _, id: self.show(id, self.results)),
            ("POST", r"/models/(.+):batchGenerateContent", self.create),
            ("GET", r"/batches/(job\d+)", self.poll),
            ("POST", r"/batches/(job\d+):cancel", self.cancel),
        ]:
            server.batch_route(method, f".*{path}", "gemini", handler)

    def upload(self, call):
        command = call.headers["x-goog-upload-command"]
        if command == "start":
            assert call.headers["x-goog-upload-protocol"] == "resumable"
            id = self.server.new_id("up")
            self._uploads[id] = (int(call.headers["x-goog-upload-header-content-length"]), [])
            url = f"{self.server.origin}{call.path}?upload_id={id}&upload_protocol=resumable"
            return Response(200, b"", {"x-goog-upload-url": url, "x-goog-upload-status": "active"})
        id = call.query["upload_id"]
        size, pieces = self._uploads[id]
        assert int(call.headers["x-goog-upload-offset"]) == sum(map(len, pieces))
        pieces.append(call.body)
        if command == "upload":
            assert len(call.body) % CHUNK == 0
            return Response(200, b"", {"x-goog-upload-status": "active"})
        assert (command, size) == ("upload, finalize", sum(map(len, pieces)))
        self.server.files[f"files/{id}"] = b"".join(pieces)
        return Response(200, {"file": self.file(f"files/{id}")}, {"x-goog-upload-status": "final"})

    def file(self, name):
        state = "PROCESSING" if self.processing_polls else "ACTIVE"
        self.processing_polls = max(self.processing_polls - 1, 0)
        return {"name": name, "sizeBytes": str(len(self.server.files[name])), "state": state}

    def delete(self, call, name):
        self.server.files.pop(name, None)
        return Response(200, {})

    def create(self, call, model):
        job = call.json()["batch"]
        file = job["inputConfig"]["fileName"]
        entries = self.server.entries_in(file)
        if self.processing_polls:
            return self.server.refuse("gemini", 400, "the file is not ACTIVE")
        if fault := next(_faults([entry["request"] for entry in entries]), None):
            return self.server.refuse("gemini", 400, fault)
        requests = [(e["key"], see("gemini", e["request"], call.headers, model)) for e in entries]
        about = {"label": job.get("displayName"), "file": file}
        return self.server.create("gemini", "job", requests, self.describe, **about)

    def show(self, id, describe):
        return self.server.look_up("gemini", id, lambda batch: Response(200, describe(batch)))

    def poll(self, call, id):
        return self.show(id, lambda batch: self.describe(self.server.poll(batch)))

    def cancel(self, call, id):
        return self.show(id, lambda batch: self.server.cancel(batch) and {})

    def list(self, call):
        query = call.query
        batches, more = self.server.page(
            "gemini", query.get("pageToken"), query.get("pageSize", 20)
        )
        page = {"operations": [self.describe(batch) for batch in batches]} if batches else {}
        return Response(200, page | ({"nextPageToken": batches[-1].id} if more else {}))

    def redirect(self, call, id):
        assert call.query == {"alt": "media"}
        return Response(302, b"", {"location": f"/media/{id}"})

    def results(self, batch):
        return self.server.jsonl(batch, [self.line(*pair) for pair in batch.results])

    def line(self, key, result):
        if isinstance(result, Error):
            code = GRPC_CODES.get(result.status, result.status if result.status < 500 else 13)
            return {"key": key, "error": {"code": code, "message": result.message}}
        return {"response": result, "key": key}

    def describe(self, batch):
        state = STATES.get(batch.ending, "FAILED") if batch.ended else "RUNNING"
        counts = {
            "requestCount": 0 if state == "FAILED" else len(batch.requests),
            "pendingRequestCount": 0 if batch.ended else len(batch.requests),
            "successfulRequestCount": batch.succeeded,
            "failedRequestCount": batch.failed,
        }
        about = {
            "name": f"batches/{batch.id}",
            "inputConfig": {"fileName": batch.file},
            "batchStats": {name: str(number) for name, number in counts.items() if number},
            "state": self.state_prefix + state,
        } | ({"displayName": batch.label} if batch.label else {})
        job = {"name": about["name"], "metadata": about} | ({"done": True} if batch.ended else {})
        if state == "SUCCEEDED" and not batch.polls_without_results:
            job["response"] = about["output"] = {"responsesFile": f"files/batch-{batch.id}"}
        if state in ("FAILED", "CANCELLED"):
            job["error"] = batch.error or {"code": 1, "message": "The operation was cancelled."}
        return job


def _faults(value):
    """What Gemini's file parser refuses: camel case outside a schema, and empty text."""
    for item in value if isinstance(value, list) else ():
        yield from _faults(item)
    for name, item in value.items() if isinstance(value, dict) else ():
        if re.search("[A-Z]", name):
            yield f"no such field: '{name}'"
        elif (name, item) == ("text", ""):
            yield "text must not be empty"
        elif name != "response_json_schema":
            yield from _faults(item)

"""OpenAI's batch routes. Under /openai/v1 they are Groq's, which page their list differently."""

from email.parser import BytesParser

from standins.chat import Error, error_body, see
from standins.server import Response

ENDPOINT = "/v1/chat/completions"


class OpenAIRoutes:
    #: What a new batch must name.
    endpoint = ENDPOINT

    def __init__(self, server):
        self.server = server
        for method, path, handler in [
            ("POST", "/files", self.upload),
            ("GET", r"/files/([^/]+)/content", self.download),
            ("DELETE", r"/files/(file-\d+)", self.delete),
            ("POST", "/batches", self.create),
            ("GET", r"/batches/(batch_\w+)", lambda _, id: self.show(id, server.poll)),
            ("POST", r"/batches/(\w+)/cancel", lambda _, id: self.show(id, server.cancel)),
        ]:
            server.batch_route(method, f".*{path}", "openai", handler)

    def upload(self, call):
        head = f"content-type: {call.headers['content-type']}\r\n\r\n".encode()
        parts = BytesParser().parsebytes(head + call.body).get_payload()
        form = {part.get_param("name", header="content-disposition"): part for part in parts}
        name = form["file"].get_filename()
        if form["purpose"].get_payload() != "batch" or not name.endswith(".jsonl"):
            return self.server.refuse("openai", 400, "a batch file must be .jsonl")
        id = self.server.new_id("file-")
        content = self.server.files[id] = form["file"].get_payload(decode=True)
        about = {"bytes": len(content), "created_at": 0, "filename": name, "status": "processed"}
        about |= {"sample_type": "batch_request", "source": "upload"}  # Mistral's
        return Response(200, {"object": "file", "id": id, "purpose": "batch", **about})

    def download(self, call, id):
        if id not in self.server.files:
            return self.server.refuse("openai", 404, f"No such File object: {id}")
        return Response(200, self.server.files[id], {"content-type": "application/octet-stream"})

    def delete(self, call, id):
        self.server.files.pop(id, None)
        return Response(200, {"object": "file", "id": id, "deleted": True})

    def create(self, call):
        job = call.json()
        entries = self.server.entries_in(job["input_file_id"])
        assert (job["endpoint"], job["completion_window"]) == (self.endpoint, "24h")
        assert {(entry["method"], entry["url"]) for entry in entries} == {("POST", ENDPOINT)}
        requests = [(e["custom_id"], see("openai", e["body"], call.headers)) for e in entries]
        about = {"label": job.get("metadata", {}).get("rowpack"), "file": job["input_file_id"]}
        return self.server.create("openai", "batch_", requests, self.describe, **about)

    def show(self, id, act):
        return self.server.look_up("openai", id, lambda b: Response(200, self.describe(act(b))))

    def list(self, call):
        is_groq = call.path.startswith("/openai/")
        after = call.query.get("cursor" if is_groq else "after")
        batches, more = self.server.page("openai", after, call.query.get("limit", 20))
        page = {"object": "list", "data": [self.describe(batch) for batch in batches]}
        last = batches[-1].id if batches else None
        if is_groq:
            return Response(200, page | {"paging": {"next_cursor": last if more else None}})
        return Response(200, page | {"has_more": more, "last_id": last})

    def describe(self, batch):
        running = "cancelling" if batch.ending == "cancelled" else "in_progress"
        is_rejected = batch.ended and batch.ending == "failed"
        has_files = batch.ended and not is_rejected and not batch.polls_without_results
        return {
            "id": batch.id,
            "object": "batch",
            "endpoint": ENDPOINT,
            "input_file_id": batch.file,
            "completion_window": "24h",
            "created_at": int(batch.created),
            "status": batch.ending if batch.ended else running,
            "errors": {"object": "list", "data": batch.error} if is_rejected else None,
            "output_file_id": self.result_file(batch, True) if has_files else None,
            "error_file_id": self.result_file(batch, False) if has_files else None,
            "request_counts": {
                "total": len(batch.requests),
                "completed": batch.succeeded,
                "failed": batch.failed,
            },
            "metadata": {"rowpack": batch.label} if batch.label else None,
        }

    def result_file(self, batch, good):
        id = f"file-{'output' if good else 'errors'}-{batch.id}"
        results = [pair for pair in batch.results if isinstance(pair[1], dict) == good]
        if results and id not in self.server.files:
            lines = [self.line(batch, *pair) for pair in results]
            self.server.files[id] = self.server.jsonl(batch, lines)
        return id if results else None

    def line(self, batch, id, result):
        line = {"id": f"batch_req_{id}", "custom_id": id, "response": None, "error": None}
        if result is None:
            return line | {"error": {"code": f"batch_{batch.ending}", "message": "It did not run."}}
        if isinstance(result, Error):
            body = error_body("openai", result)
            return line | {"response": {"status_code": result.status, "body": body}}
        return line | {"response": {"status_code": 200, "request_id": "req", "body": result}}

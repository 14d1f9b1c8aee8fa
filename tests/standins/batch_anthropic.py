"""Anthropic's batch routes."""

from collections import Counter
from datetime import UTC, datetime

from standins.chat import Error, see
from standins.server import Response

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class AnthropicRoutes:
    def __init__(self, server):
        self.server = server
        for method, path, handler in [
            ("POST", "", self.create),
            ("GET", "", self.list),
            ("GET", r"/(\w+)", lambda _, id: self.show(id, server.poll)),
            ("POST", r"/(\w+)/cancel", lambda _, id: self.show(id, server.cancel)),
            ("GET", r"/(\w+)/results", lambda _, id: server.look_up("anthropic", id, self.results)),
        ]:
            server.batch_route(method, f".*/messages/batches{path}", "anthropic", handler)

    def create(self, call):
        assert "anthropic-version" in call.headers
        entries = call.json()["requests"]
        requests = [(e["custom_id"], see("anthropic", e["params"], call.headers)) for e in entries]
        return self.server.create("anthropic", "msgbatch_", requests, self.describe)

    def show(self, id, act):
        return self.server.look_up("anthropic", id, lambda b: Response(200, self.describe(act(b))))

    def list(self, call):
        query = call.query
        batches, more = self.server.page("anthropic", query.get("after_id"), query.get("limit", 20))
        data = [self.describe(self.server.poll(batch)) for batch in batches]
        ids = [batch.id for batch in batches] or [None]
        page = {"data": data, "has_more": more, "first_id": ids[0], "last_id": ids[-1]}
        return Response(200, page)

    def results(self, batch):
        if not batch.ended:
            return self.server.refuse("anthropic", 400, "the batch has not ended")
        lines = [{"custom_id": id, "result": self.result(batch, got)} for id, got in batch.results]
        body = self.server.jsonl(batch, lines)
        return Response(200, body, {"content-type": "application/x-jsonl"})

    def describe(self, batch):
        counts = dict.fromkeys(["processing", "succeeded", "errored", "canceled", "expired"], 0)
        if batch.ended:
            counts |= Counter(self.result(batch, result)["type"] for _, result in batch.results)
        else:
            counts["processing"] = len(batch.requests)
        running = "canceling" if batch.ending == "cancelled" else "in_progress"
        results = f"{self.server.url}/messages/batches/{batch.id}/results"
        return {
            "id": batch.id,
            "type": "message_batch",
            "processing_status": "ended" if batch.ended else running,
            "request_counts": counts,
            "created_at": datetime.fromtimestamp(batch.created, UTC).isoformat(),
            "expires_at": datetime.fromtimestamp(batch.created + 86400, UTC).isoformat(),
            "archived_at": None,
            "results_url": results if batch.ended else None,
        }

    def result(self, batch, result):
        if result is None:
            return {"type": "canceled" if batch.ending == "cancelled" else "expired"}
        if isinstance(result, Error):
            error = {"type": ERROR_TYPES.get(result.status, "api_error"), "message": result.message}
            return {"type": "errored", "error": {"type": "error", "error": error}}
        return {"type": "succeeded", "message": result}

"""Azure, Bedrock and Vertex AI: their paths, and bearer tokens that can be revoked."""

import re

from standins.batch import BatchServer
from standins.batch_openai import OpenAIRoutes
from standins.server import Response

_PROJECT = "projects/[^/]+/locations/[^/]+/publishers"
AT_OPENAIS_PATH = ("openai.gpt-6-luna", "google.gemma-4-31b", "xai.grok-4.6")
PATHS = {
    "azure": r"/openai/v1/(chat/completions|files.*|batches.*)",
    "bedrock": r"(/openai)?/v1/chat/completions|/anthropic/v1/messages|/v1/models",
    "vertex": rf"/v1(beta1)?/{_PROJECT}/google/models/[^/]+:generateContent"
    rf"|/v1/{_PROJECT}/anthropic/models/[^/]+:rawPredict",
}


class CloudServer(BatchServer):
    """Takes the bearer tokens in `tokens`. As Azure, it takes them in `api-key` too."""

    def __init__(self, cloud, answer, tokens=(), **options):
        super().__init__(answer, **options)
        self.cloud, self.tokens, self.refused = cloud, set(tokens), []
        if cloud == "azure":
            self.openai = AzureRoutes(self)

    def _respond(self, call):
        if not re.fullmatch(PATHS[self.cloud], call.path):
            return self.refuse("openai", 404, f"no route for {call.path}")
        token = call.headers.get("authorization", "").partition("Bearer ")[2]
        if self.cloud == "azure" and not call.headers.get("api-key", "").startswith("eyJ"):
            token = token or call.headers.get("api-key")
        if token not in self.tokens or call.headers.keys() & {"x-api-key", "x-goog-api-key"}:
            self.refused.append(token)
            return self.refuse("openai", 401, f"The token {token} has expired")
        if self.cloud == "bedrock" and call.path.endswith("/completions"):
            if call.path.startswith("/openai") != (call.json()["model"] in AT_OPENAIS_PATH):
                return self.refuse("openai", 400, "the model is not served at this path")
        elif call.path.endswith(":rawPredict"):
            if "model" in call.json() or "anthropic_version" not in call.json():
                return self.refuse("anthropic", 400, "the model goes in the path, the version here")
        elif call.path.endswith("/messages") and "anthropic-version" not in call.headers:
            return self.refuse("anthropic", 400, "anthropic-version is required")
        return super()._respond(call)


class AzureRoutes(OpenAIRoutes):
    """An upload is pending until it is looked at, and states may be capitalised."""

    endpoint = "/chat/completions"

    def __init__(self, server):
        super().__init__(server)
        self.pending = {}
        server.batch_route("GET", r".*/files/([^/]+)", "openai", self.look_at_file)

    def upload(self, call):
        file = super().upload(call).body
        self.pending[file["id"]] = file
        return Response(200, file | {"status": "pending"})

    def look_at_file(self, call, id):
        return Response(200, self.pending.pop(id))

    def create(self, call):
        if call.json()["input_file_id"] in self.pending:
            return self.server.refuse("openai", 400, "the file is not processed yet")
        return super().create(call)

    def describe(self, batch):
        about = super().describe(batch)
        return about | {"status": about["status"].capitalize(), "metadata": None}

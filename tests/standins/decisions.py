"""The decision APIs of OpenAI, Azure and Google, and Ollama's System One.

Each one's own SDK judges every request. An answer follows from the state and the instructions, and
a question whose instructions hold `SECRET` is refused.
"""

from pydantic import TypeAdapter

from standins.questions import KEY, answer
from standins.server import Response, Server

SECRET = "the secret"
INPUT_TOKENS = 1000


def right(state, question):
    """The answer, in System One's form. The instructions may go on, to say what yes means."""
    return answer(state, question["instructions"].partition("?")[0], question)


class DecisionServer(Server):
    """`change(request, reply)` may edit the reply in place, or return a `Response` instead."""

    def __init__(self):
        super().__init__()
        self.requests, self.change = [], None
        self._serve("(?:/openai)?/v1/decisions", _openai, "authorization", "api-key")
        self._serve("/v1beta/decisions", _google, "x-goog-api-key")
        self._serve("/v1/systemone", _ollama)
        models = [{"id": "gpt-6-luna"}, {"id": "gpt-6-sol"}]
        self.route("GET", "/v1/models", lambda _: Response(200, {"data": models}))
        named = [{"name": "models/gemini-decision-2"}, {"name": "models/gemini-3.5-flash"}]
        self.route("GET", "/v1beta/models", lambda _: Response(200, {"models": named}))

    def _serve(self, path, decide, *key_headers):
        def handle(call):
            sent = [call.headers.get(name, "").removeprefix("Bearer ") for name in key_headers]
            if key_headers and KEY not in sent:
                reason = {"details": [{"reason": "API_KEY_INVALID"}], "message": f"Bad key {sent}"}
                return Response(400 if decide is _google else 401, {"error": reason})
            self.requests.append(request := call.json())
            reply = decide(request)
            return (self.change and self.change(request, reply)) or Response(200, reply)

        self.route("POST", path, handle)


def _openai(request):
    from openai.types import decision_create_params as params

    assert request.keys() <= params.DecisionCreateParams.__annotations__.keys()
    assert isinstance(request["input"], str)
    answers = []
    for asked in request["questions"]:
        TypeAdapter(params.Question).validate_python(asked, extra="forbid")
        answers.append({"name": asked.get("name"), **_openai_answer(request["input"], asked)})
    usage = {
        "input_tokens": INPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": 0,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": INPUT_TOKENS,
    }
    return {"model": "gpt-6-luna", "answers": answers, "usage": usage}


def _openai_answer(state, asked):
    if SECRET in asked["instructions"]:
        return {"type": "refusal"}
    if asked["type"] == "predicate":
        return {"type": "predicate", "probability": right(state, asked | {"type": "noul"})["noul"]}
    if asked["type"] == "choice":
        outcomes = [{"value": each["value"]} for each in asked["choices"]]
    else:
        outcomes = [{"value": n, "label": each["label"]} for n, each in enumerate(asked["levels"])]
    found = right(state, asked | {"criteria": [each["value"] for each in outcomes]})
    found.pop("legend", None)
    pairs = zip(outcomes, found["probabilities"].values(), strict=True)
    return found | {"probabilities": [each | {"probability": p} for each, p in pairs]}


def _google(request):
    from google.genai._gaos.types import decisions

    assert request.keys() == {"model", "input", "questions"}
    answers = {}
    for name, asked in request["questions"].items():
        assert name.isascii() and name.replace("-", "").replace("_", "").isalnum()
        kind = getattr(decisions, f"{asked['type'].capitalize()}Question")
        kind.model_validate(asked, extra="forbid")
        answers[name] = {"confidence": 0.75, **right(request["input"], asked)}
    usage = {"total_input_tokens": INPUT_TOKENS, "total_output_tokens": 0}
    if SECRET in request["input"]:
        return {"prompt_feedback": {"block_reason": "safety"}, "usage": usage}
    return {"answers": answers, "usage": usage}


def _ollama(request):
    from ollama._types import SystemOneRequest

    SystemOneRequest.model_validate(request, extra="forbid")
    answers = {name: right(request["state"], q) for name, q in request["questions"].items()}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 0}
    return {"model": request["model"], "answers": answers, "usage": usage}

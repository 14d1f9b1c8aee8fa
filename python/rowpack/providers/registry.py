"""Every provider that rowpack knows by name, and the one that stands for a caller's endpoint."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

from rowpack.errors import ConfigurationError
from rowpack.providers.addresses import at_azure, at_bedrock, at_vertex, split_url

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_VERTEX_PATH = re.compile(r".*/projects/[^/]+/locations/[^/]+/publishers/(google|anthropic)")
_AZURE_URL = re.compile(r"https://[^/]+\.azure\.(com|us|cn)/openai/v1")

StructuredOutput = Literal["schema", "json", "off"]

#: The name of any provider that a caller describes. It never reads the login store.
CUSTOM = "custom"
#: The model that hints name. A test fails once its maker marks it as retiring.
EXAMPLE_MODEL = "openai/gpt-6-luna"
#: The providers that a `base_url` may speak like. Mistral differs from OpenAI only in its batches.
IMITATED = ("openai", "anthropic", "gemini", "mistral")
#: How the names of TypeSafe's models start.
JEV = r"(~?typesafe/)?jev(-|$)"
#: The models, at any provider, that think unless they are told not to.
THINKS_UNASKED = re.compile(
    r"gpt-(6|5\.[5-9]|5(?![.0-9]|-chat)|oss)|(^|/)o[134]\b"
    r"|claude-(fable|mythos|(opus|sonnet)-5|haiku-5[-.]5)|gemini-(2\.5|[3-9])(?!.*(lite|image))"
    r"|(?<!non-)reason(er|ing)|thinking|magistral|deepseek-r1"
)


def check_key_env(value: object, field: str = "key_env") -> str:
    """The name of the variable that holds the key for a caller's own endpoint."""
    if not isinstance(value, str) or not _VARIABLE.fullmatch(value) or _looks_like_a_key(value):
        raise ConfigurationError(
            f"{field} must be the name of an environment variable, not the key itself", field
        )
    if value.upper() == "TYPESAFE_API_KEY":
        raise ConfigurationError(
            f"{field} must name a variable of its own: TypeSafe's key goes only to TypeSafe", field
        )
    return value


def _looks_like_a_key(name: str) -> bool:
    """Some keys are valid names, and the error for an unset variable would print them."""
    is_random = re.search(r"[0-9]", name) and re.search(r"[a-z]", name)
    return bool(is_random) and max(map(len, name.split("_"))) >= 24 and name not in os.environ


@dataclass(frozen=True, slots=True)
class Terms:
    """How a provider bills, beyond what the list of prices says."""

    #: Its id in genai-prices.
    prices_id: str | None = None
    #: `batch`, and the tiers, that cost half, though the list may not say so.
    half_price: tuple[str, ...] = ()
    #: What cached input then costs against its usual rate. None means no cache discount on top.
    cached_when_halved: float | None = 0.5
    #: Whether a reply's `usage.cost` is the charge. Elsewhere it is in no known unit.
    states_charge: bool = False
    #: A dearer tier that a project's settings can choose, with no sign in the request.
    unseen_tier: str | None = None
    #: The most that it charges, as a multiple of the listed price.
    most_markup: float = 1.0
    #: By the region that a reply names, what it costs as a multiple of the listed price.
    dearer_regions: Mapping[str, float] = field(default_factory=dict, hash=False)
    #: Whether a listed price with no rate for output is whole.
    has_free_output: bool = False


@dataclass(frozen=True, slots=True)
class QuestionRoute:
    """Where a provider takes typed questions. Paths start at its origin."""

    path: str = "/v1/systemone"
    models_path: str = "/v1/models"
    models_field: str = "models"
    models_id_field: str = "name"
    models_verify_key: bool = False
    default_model: str | None = None
    _: KW_ONLY
    #: Its name in `questions.protocols`.
    protocol: str = "systemone"
    #: More fields for the body.
    fields: Mapping[str, Any] = field(default_factory=dict, hash=False)
    #: For a provider that chats too, how the names start of the models that do not.
    own_models: str | None = None
    #: How the names start of the models in its list that take questions.
    listed_models: str = ""
    timeout: float = 15.0
    #: Where they are not the provider's.
    terms: Terms | None = None
    #: The listed model that any deployment is.
    priced_as: str | None = None
    #: Dollars for a million tokens read by a model that is not listed.
    usd_per_mtok: float | None = 0.042


@dataclass(frozen=True, slots=True)
class Family:
    """Models that a cloud serves in another way than the rest."""

    #: Found anywhere in a model's name.
    pattern: str
    base_url: str
    dialect: str = "openai"
    limit_field: str = "max_tokens"


@dataclass(frozen=True, slots=True)
class Provider:
    """A vendor's profile: all that is particular to it, as data."""

    name: str
    label: str
    base_url: str
    #: The variables that may hold its key, first choice first.
    key_envs: tuple[str, ...] = ()
    #: None for a provider with no chat models.
    dialect: str | None = None
    _: KW_ONLY
    key_required: bool = True
    #: Whether its key may come from the login store.
    login: bool = True
    #: The header for a key that is no token, where it is not the dialect's own.
    key_header: str | None = None
    #: Whether the key is a bearer token, whatever the dialect.
    bearer: bool = False
    #: For a cloud, whose `base_url` is a path: makes the whole address from the environment.
    locate: Callable[[str], str] | None = None
    families: tuple[Family, ...] = ()
    #: For Claude, where the cloud has its own path for a `{model}`, and more fields for the body.
    claude_path: str | None = None
    claude_fields: Mapping[str, Any] = field(default_factory=dict, hash=False)
    #: The header that asks for a tier, where no field of the body does.
    tier_header: str | None = None
    #: The header that says how many seconds a request in a tier may wait.
    timeout_header: str | None = None
    #: The only location that has tiers.
    tier_location: str | None = None
    #: Its batch API, by its name in `providers.batches`.
    batches: str | None = None
    #: Whether a model is named by its deployment, which says nothing of what it is.
    names_deployments: bool = False
    #: Whether it passes Anthropic's cache marks on to Claude, whatever the dialect.
    passes_cache_marks: bool = False
    #: Headers that name an account. They are no secret, and a stored batch keeps them.
    account_headers: tuple[str, ...] = ()
    #: How it is asked for log probabilities, if it is known to give them.
    logprobs: Literal["flag", "count", "unless thinking"] | None = None
    has_flex: bool = False
    lists_models: bool = True
    #: False where a document is known to be taken only as bytes.
    fetches_documents: bool = True
    limit_field: str = "max_tokens"
    structured: StructuredOutput = "schema"
    #: Where in the body a reply's GBNF goes, if it takes one.
    grammar_field: tuple[str, ...] = ()
    #: Whether it may be a server of the user's own, which is asked what it is.
    may_be_own: bool = False
    #: What to do about a model that it does not know, where its list of models is no help.
    model_cure: str | None = None
    #: The context to plan for when the user names none, where it is not the model's own.
    context_tokens: int | None = None
    terms: Terms = Terms()
    #: A path that refuses a bad key, for a provider whose list of models is public.
    verify_path: str | None = None
    questions: QuestionRoute | None = None

    @property
    def origin(self) -> str:
        return split_url(self.located().base_url)[0]

    @property
    def uses_store(self) -> bool:
        return self.login and self.name != CUSTOM

    def resource(self) -> dict[str, str]:
        """For `unkeyed_settings`: two resources can have deployments of one name."""
        with suppress(ConfigurationError):
            return {"endpoint": self.origin} if self.names_deployments else {}
        return {}

    def with_key_env(self, key_env: str) -> "Provider":
        """A variable that was named and is unset must not fall back on another account's key."""
        return replace(self, key_envs=(key_env,), key_required=True, login=False)

    def unnamed(self, key_env: str | None) -> "Provider":
        """For a caller's address, which gets only the key that the caller names."""
        key_envs = (key_env,) if key_env else ()
        return replace(self, name=CUSTOM, key_envs=key_envs, key_required=bool(key_envs))

    def serving(self, model: str) -> "Provider":
        """This provider as it serves one model."""
        for own in self.families:
            if re.search(own.pattern, model, re.IGNORECASE):
                return replace(
                    self, base_url=own.base_url, dialect=own.dialect, limit_field=own.limit_field
                )
        return self

    def only_decides(self, model: str) -> bool:
        """Whether a provider that chats has this model for typed questions alone."""
        own = self.questions and self.questions.own_models
        return bool(own and re.match(own, model))

    def located(self) -> "Provider":
        """This provider with a whole `base_url`."""
        if self.locate is None:
            return self
        return replace(self, base_url=self.locate(self.base_url), locate=None)


def _chat(name: str, label: str, base_url: str, key_env: str) -> Provider:
    return Provider(name, label, base_url, (key_env,), "openai", terms=Terms(name))


def _own_server(name: str, label: str, port: int, *key_envs: str) -> Provider:
    base_url = f"http://localhost:{port}/v1"
    return Provider(
        name,
        label,
        base_url,
        key_envs,
        "openai",
        key_required=False,
        logprobs="flag",
        may_be_own=True,
    )


_NEW_LIMIT = "max_completion_tokens"
_BATCH_AND_FLEX = ("batch", "flex")
_GOOGLE = Terms("google", _BATCH_AND_FLEX, cached_when_halved=1.0)
_DECISIONS = QuestionRoute(
    "/v1/decisions",
    models_field="data",
    models_id_field="id",
    models_verify_key=True,
    protocol="openai",
    listed_models="gpt-6-luna$",
    timeout=60.0,
    terms=Terms("openai-decisions"),
    usd_per_mtok=None,
)
_ALL = [
    replace(
        _chat("openai", "OpenAI", "https://api.openai.com/v1", "OPENAI_API_KEY"),
        limit_field=_NEW_LIMIT,
        has_flex=True,
        fetches_documents=False,
        batches="openai",
        logprobs="unless thinking",
        account_headers=("openai-organization", "openai-project"),
        terms=Terms("openai", _BATCH_AND_FLEX, unseen_tier="priority"),
        questions=replace(
            _DECISIONS,
            default_model="gpt-6-luna",
            # Otherwise each long state is written to the cache, which costs a quarter more.
            fields={"prompt_cache_options": {"mode": "explicit"}},
        ),
    ),
    Provider(
        "azure",
        "Azure OpenAI",
        "/openai/v1",
        ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        "openai",
        key_header="api-key",
        locate=at_azure,
        has_flex=True,
        fetches_documents=False,
        limit_field=_NEW_LIMIT,
        batches="azure",
        logprobs="unless thinking",
        names_deployments=True,
        families=(Family("m(ag|in)?istral|codestral", "/openai/v1"),),
        model_cure=(
            "Name your deployment, not its model. Claude needs a base_url of the form "
            "https://RESOURCE.services.ai.azure.com/anthropic/v1, with the dialect anthropic."
        ),
        terms=Terms("azure", _BATCH_AND_FLEX, unseen_tier="priority"),
        questions=replace(
            _DECISIONS,
            path="/openai/v1/decisions",
            models_path="/openai/v1/models",
            priced_as="gpt-6-luna",
        ),
    ),
    Provider(
        "bedrock",
        "Bedrock",
        "/v1",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "openai",
        login=False,
        bearer=True,
        locate=at_bedrock,
        families=(
            Family("claude", "/anthropic/v1", "anthropic"),
            Family(r"openai\.(?!gpt-oss)|gemma-4|xai\.", "/openai/v1", limit_field=_NEW_LIMIT),
        ),
        terms=Terms("aws"),
    ),
    Provider(
        "vertex",
        "Vertex AI",
        "/v1beta1/projects/{project}/locations/{location}/publishers/google",
        ("GOOGLE_OAUTH_ACCESS_TOKEN",),
        "gemini",
        login=False,
        bearer=True,
        locate=at_vertex,
        families=(
            Family(
                "claude",
                "/v1/projects/{project}/locations/{location}/publishers/anthropic",
                "anthropic",
            ),
        ),
        claude_path="/models/{model}:rawPredict",
        # The null takes the model out of the body.
        claude_fields={"anthropic_version": "vertex-2023-10-16", "model": None},
        tier_header="x-vertex-ai-llm-shared-request-type",
        timeout_header="x-server-timeout",
        tier_location="global",
        model_cure="Check the model's name, and that your account has it in this region.",
        has_flex=True,
        lists_models=False,
        terms=_GOOGLE,
    ),
    replace(
        _chat("anthropic", "Anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
        dialect="anthropic",
        batches="anthropic",
        account_headers=("anthropic-workspace-id",),
        terms=Terms("anthropic", ("batch",), dearer_regions={"us": 1.1}),
    ),
    Provider(
        "gemini",
        "Gemini",
        "https://generativelanguage.googleapis.com/v1beta",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "gemini",
        has_flex=True,
        batches="gemini",
        terms=_GOOGLE,
        questions=QuestionRoute(
            "/v1beta/decisions",
            "/v1beta/models?pageSize=1000",
            models_verify_key=True,
            default_model="gemini-decision-2",
            protocol="google",
            own_models="gemini-decision-",
            listed_models="gemini-decision-",
            timeout=60.0,
            usd_per_mtok=None,
        ),
    ),
    replace(
        _chat("groq", "Groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
        batches="groq",
        terms=Terms("groq", ("batch",), cached_when_halved=None),
        has_flex=True,
        limit_field=_NEW_LIMIT,
    ),
    replace(
        _chat("openrouter", "OpenRouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
        has_flex=True,
        verify_path="/key",
        passes_cache_marks=True,
        # It adds 5% when the user brings the provider's key.
        terms=Terms("openrouter", states_charge=True, most_markup=1.05),
        questions=QuestionRoute(
            "/api/alpha/decisions",
            "/api/v1/models?output_modalities=decisions",
            "data",
            "id",
            False,
            "typesafe/jev-1.13",
            own_models=JEV,
        ),
    ),
    replace(
        _chat("together", "Together", "https://api.together.xyz/v1", "TOGETHER_API_KEY"),
        logprobs="count",
    ),
    replace(
        _chat("deepseek", "DeepSeek", "https://api.deepseek.com", "DEEPSEEK_API_KEY"),
        structured="json",
    ),
    replace(
        _chat("mistral", "Mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
        batches="mistral",
        terms=Terms("mistral", ("batch",)),
    ),
    replace(
        _chat("xai", "xAI", "https://api.x.ai/v1", "XAI_API_KEY"),
        limit_field=_NEW_LIMIT,
        terms=Terms("x-ai", states_charge=True),
    ),
    # OLLAMA_API_KEY belongs to Ollama's cloud, so a local server is not sent it. That server cuts
    # a prompt that overflows its default context without a word, so packs are planned to fit it.
    replace(
        _own_server("ollama", "Ollama", 11434),
        context_tokens=4096,
        may_be_own=False,  # its list of models tells nothing, and it takes no grammar
        questions=QuestionRoute(
            models_field="data",
            models_id_field="id",
            protocol="ollama",
            timeout=600.0,  # it loads the model first
            usd_per_mtok=0.0,
        ),
    ),
    replace(
        _own_server("vllm", "vLLM", 8000, "VLLM_API_KEY"),
        fetches_documents=False,
        grammar_field=("structured_outputs", "grammar"),
    ),
    replace(_own_server("sglang", "SGLang", 30000, "SGLANG_API_KEY"), grammar_field=("ebnf",)),
    replace(
        _own_server("llamacpp", "llama.cpp", 8080, "LLAMA_API_KEY"), grammar_field=("grammar",)
    ),
    Provider(
        "typesafe",
        "TypeSafe",
        "https://api.typesafe.ai",
        ("TYPESAFE_API_KEY",),
        questions=QuestionRoute(models_verify_key=True, default_model="jev-latest"),
    ),
    Provider(
        "commandcode",
        "Command Code",
        "https://api.commandcode.ai",
        ("COMMANDCODE_API_KEY",),
        questions=QuestionRoute(
            "/provider/v1/systemone", "/provider/v1/models", "data", "id", False, "typesafe/jev"
        ),
    ),
]

PROVIDERS = {provider.name: provider for provider in _ALL}
_ALIASES = {"google": "gemini", "x-ai": "xai", "llama.cpp": "llamacpp", "llama-cpp": "llamacpp"}


def find_provider(name: str) -> Provider | None:
    return PROVIDERS.get(_ALIASES.get(name.lower(), name.lower()))


def provider_named(name: str) -> Provider:
    provider = find_provider(name)
    if provider is None:
        raise ConfigurationError(f"unknown provider; use one of {', '.join(PROVIDERS)}", "provider")
    return provider


def split_model_name(name: str, field: str = "model") -> tuple[Provider, str]:
    """The chat provider that `provider/model` names, and the model's own name."""
    prefix, _, rest = name.partition("/")
    provider = find_provider(prefix)
    if provider is not None and provider.dialect is None:
        raise ConfigurationError(
            f"{provider.label} answers typed questions only; use it with rowpack.ask", field
        )
    if provider is not None and provider.only_decides(rest):
        raise ConfigurationError(
            f"{name} answers typed questions only; use it with rowpack.ask", field
        )
    if provider is None or not rest.strip():
        names = ", ".join(each.name for each in PROVIDERS.values() if each.dialect)
        raise ConfigurationError(
            f"cannot tell where to find {name!r}: write provider/model, as in {EXAMPLE_MODEL} "
            f"(providers: {names}), or local, or give a base_url",
            field,
        )
    return provider.serving(rest), rest


def custom_provider(base_url: str, like: str, key_env: str | None) -> Provider:
    """A caller's endpoint. At a known provider's address it has its settings, but never its key."""
    (origin, path), dialect = split_url(base_url), PROVIDERS[like].dialect
    bare = Provider(
        CUSTOM,
        origin.partition("://")[2],
        origin + path,
        dialect=dialect,
        logprobs="flag",
        has_flex=True,
        may_be_own=dialect == "openai",
        batches="azure" if _AZURE_URL.fullmatch(origin + path) else like,
        account_headers=tuple(name for each in _ALL for name in each.account_headers),
    )
    if dialect != "openai" and _VERTEX_PATH.fullmatch(path):
        vertex = replace(PROVIDERS["vertex"], locate=None, families=())
        bare = replace(vertex, label=bare.label, base_url=bare.base_url, dialect=dialect)
    known = (p for p in PROVIDERS.values() if (p.base_url, p.dialect) == (bare.base_url, dialect))
    return replace(
        next(known, bare).unnamed(key_env),
        # Anything may listen on a server's usual port, so it has to say what it is.
        grammar_field=(),
        model_cure="Check the model's name, the dialect, and that base_url ends with the version.",
    )


def custom_service(provider: Provider, base_url: str, key_env: str | None) -> Provider:
    """A provider's typed questions, at a caller's address. That ends where the version does."""
    (origin, path), route = split_url(base_url), provider.questions or QuestionRoute()

    def moved(own_path: str) -> str:
        return f"{path}/{own_path.rpartition('/')[2]}"

    return replace(
        provider.unnamed(key_env),
        label=f"{provider.label} at {origin.partition('://')[2]}",
        base_url=origin + path,
        locate=None,
        names_deployments=False,
        questions=replace(route, path=moved(route.path), models_path=moved(route.models_path)),
    )

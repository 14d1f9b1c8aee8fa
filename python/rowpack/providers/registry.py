"""Every provider that rowpack knows by name, and the rules for an address that a caller gives.

An error about an address names the field and never its value, which may hold a key.
"""

import ipaddress
import os
import re
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

from rowpack.errors import ConfigurationError

_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,62})"
_URL = re.compile(
    rf"(?P<scheme>https?)://(?P<name>\[[0-9a-f:.]+\]|{_LABEL}(?:\.{_LABEL})*\.?)"
    r"(?::(?P<port>[0-9]{1,5}))?(?P<path>/[a-z0-9._~!$&'()*+,;=:@%/-]*)?",
    re.ASCII | re.IGNORECASE,
)
_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_LOOPBACK = re.compile(rf"https?://(?:localhost|\[::1\]|127(?:\.{_OCTET}){{3}})(?::[0-9]+)?")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_LONGEST_URL = 8192

StructuredOutput = Literal["schema", "json", "off"]

#: The name of any provider that a caller describes. It never reads the login store.
CUSTOM = "custom"
#: The model that hints name. A test fails once its maker marks it as retiring.
EXAMPLE_MODEL = "openai/gpt-6-luna"


def split_url(value: object, field: str = "base_url") -> tuple[str, str]:
    """An address's origin, in its one spelling, and its path with no last slash."""
    match = _URL.fullmatch(value) if isinstance(value, str) and len(value) <= _LONGEST_URL else None
    if not match or not _is_address(match["name"]) or not 0 < int(match["port"] or 1) < 65536:
        raise ConfigurationError(
            f"{field} must be an absolute https:// or http:// URL with a valid host name, and "
            "with no user name, password, white space, query or fragment",
            field,
        )
    scheme = match["scheme"].lower()
    port = int(match["port"] or _DEFAULT_PORTS[scheme])
    suffix = "" if port == _DEFAULT_PORTS[scheme] else f":{port}"
    return f"{scheme}://{match['name'].lower()}{suffix}", (match["path"] or "").removesuffix("/")


def _is_address(name: str) -> bool:
    """False for a malformed IP address, such as `127.1`, which resolvers would read anyhow."""
    try:
        if name.startswith("["):
            ipaddress.IPv6Address(name[1:-1])
        elif re.fullmatch(r"[0-9]+|0[xX][0-9a-fA-F]*", name.rstrip(".").rpartition(".")[2]):
            ipaddress.IPv4Address(name)
    except ValueError:
        return False
    return True


def is_loopback(origin: str) -> bool:
    return _LOOPBACK.fullmatch(origin) is not None


def is_encrypted_or_local(origin: str) -> bool:
    """Whether a key can travel to this origin unread."""
    return origin.startswith("https://") or is_loopback(origin)


def check_host(value: object, field: str = "host") -> str:
    """The origin of an address that has no path and will be sent a key."""
    origin, path = split_url(value, field)
    if path:
        raise ConfigurationError(f"{field} must have no path", field)
    if not is_encrypted_or_local(origin):
        raise ConfigurationError(
            f"{field} must use https://, unless it is localhost, [::1] or 127.x.x.x", field
        )
    return origin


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
class QuestionRoute:
    """Where a provider takes typed questions. Paths start at its origin."""

    path: str = "/v1/systemone"
    models_path: str = "/v1/models"
    models_field: str = "models"
    models_id_field: str = "name"
    models_verify_key: bool = False
    default_model: str | None = None


@dataclass(frozen=True, slots=True)
class Provider:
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
    #: The header for the key, where it is not the dialect's own.
    key_header: str | None = None
    #: The variable that holds the host, for a provider with one per customer.
    host_env: str | None = None
    limit_field: str = "max_tokens"
    structured: StructuredOutput = "schema"
    #: The context to plan for when the user names none, where it is not the model's own.
    context_tokens: int | None = None
    #: Its id in genai-prices.
    prices_id: str | None = None
    #: A path that refuses a bad key, for a provider whose list of models is public.
    verify_path: str | None = None
    questions: QuestionRoute | None = None

    @property
    def origin(self) -> str:
        return split_url(self.located().base_url)[0]

    @property
    def uses_store(self) -> bool:
        return self.login and self.name != CUSTOM

    def with_key_env(self, key_env: str) -> "Provider":
        """A variable that was named and is unset must not fall back on another account's key."""
        return replace(self, key_envs=(key_env,), key_required=True, login=False)

    def located(self) -> "Provider":
        """This provider with a whole `base_url`, its host read from the environment if need be."""
        if self.host_env is None:
            return self
        host = os.environ.get(self.host_env, "").strip()
        if not host:
            raise ConfigurationError(
                f"set {self.host_env} to the address of your {self.label} resource", self.host_env
            )
        origin = check_host(host.rstrip("/").removesuffix(self.base_url), self.host_env)
        return replace(self, base_url=origin + self.base_url, host_env=None)


def _chat(name: str, label: str, base_url: str, key_env: str) -> Provider:
    return Provider(name, label, base_url, (key_env,), "openai", prices_id=name)


def _own_server(name: str, label: str, port: int, *key_envs: str) -> Provider:
    base_url = f"http://localhost:{port}/v1"
    return Provider(name, label, base_url, key_envs, "openai", key_required=False)


_NEW_LIMIT = "max_completion_tokens"
_ALL = [
    replace(
        _chat("openai", "OpenAI", "https://api.openai.com/v1", "OPENAI_API_KEY"),
        limit_field=_NEW_LIMIT,
    ),
    replace(
        _chat("azure", "Azure OpenAI", "/openai/v1", "AZURE_OPENAI_API_KEY"),
        host_env="AZURE_OPENAI_ENDPOINT",
        key_header="api-key",
        limit_field=_NEW_LIMIT,
    ),
    replace(
        _chat("anthropic", "Anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
        dialect="anthropic",
    ),
    Provider(
        "gemini",
        "Gemini",
        "https://generativelanguage.googleapis.com/v1beta",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "gemini",
        prices_id="google",
    ),
    replace(
        _chat("groq", "Groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
        limit_field=_NEW_LIMIT,
    ),
    replace(
        _chat("openrouter", "OpenRouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
        verify_path="/key",
        questions=QuestionRoute(
            "/api/alpha/decisions", "/api/v1/models", "data", "id", False, "typesafe/jev-1.13"
        ),
    ),
    _chat("together", "Together", "https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    replace(
        _chat("deepseek", "DeepSeek", "https://api.deepseek.com", "DEEPSEEK_API_KEY"),
        structured="json",
    ),
    _chat("mistral", "Mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    replace(
        _chat("xai", "xAI", "https://api.x.ai/v1", "XAI_API_KEY"),
        limit_field=_NEW_LIMIT,
        prices_id="x-ai",
    ),
    # OLLAMA_API_KEY belongs to Ollama's cloud, so a local server is not sent it. That server cuts
    # a prompt that overflows its default context without a word, so packs are planned to fit it.
    replace(_own_server("ollama", "Ollama", 11434), context_tokens=4096),
    _own_server("vllm", "vLLM", 8000, "VLLM_API_KEY"),
    _own_server("llamacpp", "llama.cpp", 8080, "LLAMA_API_KEY"),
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
    if provider is None or not rest.strip():
        names = ", ".join(each.name for each in PROVIDERS.values() if each.dialect)
        raise ConfigurationError(
            f"cannot tell where to find {name!r}: write provider/model, as in {EXAMPLE_MODEL} "
            f"(providers: {names}), or local, or give a base_url",
            field,
        )
    return provider, rest


def custom_provider(base_url: str, dialect: str, key_env: str | None) -> Provider:
    """A caller's endpoint. At a known provider's address it has its settings, but never its key."""
    origin, path = split_url(base_url)
    bare = Provider(CUSTOM, origin.partition("://")[2], origin + path, dialect=dialect)
    known = (p for p in PROVIDERS.values() if (p.base_url, p.dialect) == (bare.base_url, dialect))
    return replace(
        next(known, bare),
        name=CUSTOM,
        key_envs=(key_env,) if key_env else (),
        key_required=key_env is not None,
    )

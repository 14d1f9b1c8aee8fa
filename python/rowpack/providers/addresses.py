"""The rules for an address that a caller gives, and how each cloud's is put together.

An error about an address names the field and never its value, which may hold a key.
"""

import ipaddress
import os
import re

from rowpack.errors import ConfigurationError

_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,62})"
_URL = re.compile(
    rf"(?P<scheme>https?)://(?P<name>\[[0-9a-f:.]+\]|{_LABEL}(?:\.{_LABEL})*\.?)"
    r"(?::(?P<port>[0-9]{1,5}))?(?P<path>/[a-z0-9._~!$&'()*+,;=:@%/-]*)?",
    re.ASCII | re.IGNORECASE,
)
_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_LOOPBACK = re.compile(rf"https?://(?:localhost|\[::1\]|127(?:\.{_OCTET}){{3}})(?::[0-9]+)?")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_LONGEST_URL = 8192

_REGION = r"[a-z]+(-[a-z0-9]+){0,4}"
_PROJECT = r"[a-z0-9][a-z0-9.:-]{0,99}"


def split_url(value: object, field: str = "base_url") -> tuple[str, str]:
    """An address's origin, in its one spelling, and its path with no last slash."""
    match = _URL.fullmatch(value) if isinstance(value, str) and len(value) <= _LONGEST_URL else None
    if not match or not _is_well_formed(match["name"]) or not 0 < int(match["port"] or 1) < 65536:
        raise ConfigurationError(
            f"{field} must be an absolute https:// or http:// URL with a valid host name, and "
            "with no user name, password, white space, query or fragment",
            field,
        )
    scheme = match["scheme"].lower()
    port = int(match["port"] or _DEFAULT_PORTS[scheme])
    suffix = "" if port == _DEFAULT_PORTS[scheme] else f":{port}"
    return f"{scheme}://{match['name'].lower()}{suffix}", (match["path"] or "").removesuffix("/")


def _is_well_formed(name: str) -> bool:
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


def at_azure(path: str) -> str:
    variable = "AZURE_OPENAI_ENDPOINT"
    host = _from_environment([variable], ".+", "the address of your Azure OpenAI resource")
    return check_host(host.rstrip("/").removesuffix(path), variable) + path


def at_bedrock(path: str) -> str:
    variables = ["AWS_REGION", "AWS_DEFAULT_REGION"]
    region = _from_environment(variables, _REGION, "your region, such as us-east-1")
    return f"https://bedrock-mantle.{region}.api.aws{path}"


def at_vertex(path: str) -> str:
    variables = ["GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"]
    project = _from_environment(variables, _PROJECT, "your Google Cloud project's id")
    variables = ["GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"]
    location = _from_environment(variables, _REGION, "global, us, eu or a region", "global")
    hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
    host = hosts.get(location, f"{location}-aiplatform")
    return f"https://{host}.googleapis.com{path.format(project=project, location=location)}"


def _from_environment(variables: list[str], form: str, meaning: str, default: str = "") -> str:
    """The first that is set. Its form is checked, since it helps to decide where a key goes."""
    name = next((each for each in variables if os.environ.get(each, "").strip()), variables[0])
    value = os.environ.get(name, "").strip() or default
    if not re.fullmatch(form, value):
        raise ConfigurationError(f"set {name} to {meaning}", name)
    return value

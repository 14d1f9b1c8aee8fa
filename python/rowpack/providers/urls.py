"""The rules for an address that a caller supplies. Errors name the field and never its value."""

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
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_LONGEST_URL = 8192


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


def is_private_line(origin: str) -> bool:
    """Whether a key can travel to this origin unread."""
    return origin.startswith("https://") or is_loopback(origin)


def check_host(value: object, field: str = "host") -> str:
    """The origin of an address that has no path and will be sent a key."""
    origin, path = split_url(value, field)
    if path:
        raise ConfigurationError(f"{field} must have no path", field)
    if not is_private_line(origin):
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

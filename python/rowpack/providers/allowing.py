"""The hosts that the user lets a job or endpoint file send a variable to.

Such a file may be a stranger's, and could name its author's server and any secret.
"""

from rowpack.errors import ConfigurationError
from rowpack.files import home, read_settings
from rowpack.providers.addresses import is_encrypted_or_local, split_url
from rowpack.providers.keys import save_settings
from rowpack.providers.registry import check_key_env

_FILE = "allowed.json"


def require_allowed(address: object, variable: object) -> None:
    """Call it with the address and the key's variable that a file names, or None for either."""
    if address is None or variable is None:
        return
    origin, name = split_url(address, "the address")[0], check_key_env(variable)
    host = _host(origin)
    # A host with no port stands for all its ports.
    if not any(f"{each} {name}" in allowed() for each in (host, host.rpartition(":")[0])):
        raise ConfigurationError(
            f"The file would send the secret in {name} to {host}. If you trust that host with it, "
            f"run `rowpack auth allow {host} {name}` once, or pass --key-env {name}.",
            "key_env",
        )


def allowed() -> list[str]:
    """Each is a host and a variable, with a space between them."""
    pairs = read_settings(home() / _FILE).get("allowed")
    return list(map(str, pairs)) if isinstance(pairs, list) else []


def set_allowed(host: str, variable: str, is_allowed: bool) -> None:
    scheme = "" if "://" in host else "https://"
    origin = split_url(scheme + host, "HOST, with https:// before it,")[0]
    pair = f"{_host(origin)} {check_key_env(variable, 'VARIABLE')}"
    if not is_allowed and pair not in allowed():
        raise ConfigurationError(f"{pair} is not among those that `rowpack auth status` lists.")
    pairs = {*allowed(), pair} if is_allowed else set(allowed()) - {pair}
    save_settings(home() / _FILE, {"allowed": sorted(pairs)})


def _host(origin: str) -> str:
    """Plain http over a network keeps its scheme, so that it is only ever allowed by name."""
    return origin.partition("://")[2] if is_encrypted_or_local(origin) else origin

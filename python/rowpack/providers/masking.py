"""Keeping keys out of what is shown and stored, however a server has spelled them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

MASK = "[key]"

# Portkey, a gateway, has its name in every header.
_SECRET_HEADER = re.compile("(?<!port)key|auth|token|secret|cookie|password", re.IGNORECASE)
_SCHEME = re.compile("^(Bearer|Basic) +", re.IGNORECASE)
_SECRET_FIELD = re.compile(
    r"(api|access|account|subscription).?key|secret|password|authorization|credential"
    r"|(access|auth|api|bearer|session).?token|connection.?string|^(key|token)$",
    re.IGNORECASE,
)
# A shorter key is a dummy, like `EMPTY`, and hiding it would harm the text around it.
_SHORTEST_IN_ERRORS = 4
_SHORTEST_IN_ANSWERS = 12


class WithVariable(str):
    """A header's value, of which the `secret` part came from the environment."""

    secret: str


class Masker:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        bare = {_SCHEME.sub("", secret) for secret in secrets}
        self._patterns = [
            (len(secret), re.compile("".join(map(_spellings, secret))))
            for secret in sorted(bare, key=len, reverse=True)
        ]

    def mask(self, text: str, *, is_answer: bool = False) -> str:
        shortest = _SHORTEST_IN_ANSWERS if is_answer else _SHORTEST_IN_ERRORS
        for length, pattern in self._patterns:
            if length >= shortest:
                text = pattern.sub(MASK, text)
        return text


def _spellings(character: str) -> str:
    """A pattern for one character: as it is, or escaped for JSON, a URL or HTML, maybe twice."""
    if character.isascii() and character.isalnum():
        return character
    code = ord(character)
    in_html = rf"&(?:amp;)?(?:#x0*{code:x}|#0*{code}|\w{{2,8}});"
    escapes = rf"\\{{1,4}}u{code:04x}|%(?:25)?{code:02x}|{in_html}"
    return rf"(?:(?i:{escapes})|\\{{0,7}}{re.escape(character)})"


def secret_values(headers: Mapping[str, str] | None) -> list[str]:
    """The values of the headers that look like credentials."""
    return [
        value
        for name, value in (headers or {}).items()
        if _SECRET_HEADER.search(name) or _SCHEME.match(value)
    ]


def values_to_mask(headers: Mapping[str, str] | None) -> list[str]:
    """Those, and whatever came from a variable."""
    read = [each.secret for each in (headers or {}).values() if isinstance(each, WithVariable)]
    return [*secret_values(headers), *read]


def secrets_in(value: Any, name: str = "") -> Iterator[str]:
    """The texts, at any depth of plain JSON, whose fields' names suggest a credential."""
    if isinstance(value, Mapping):
        for field, item in value.items():
            yield from secrets_in(item, str(field))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item, name)
    elif isinstance(value, str) and _SECRET_FIELD.search(name):
        yield value


def masked(value: Any, masker: Masker) -> Any:
    """A copy of plain JSON, with each text in it masked."""
    if isinstance(value, Mapping):
        return {field: masked(item, masker) for field, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked(item, masker) for item in value]
    return masker.mask(value) if isinstance(value, str) else value


def without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A job's settings as they may be stored and shown: with no key in its model's `extra`."""
    model = settings.get("model")
    if not isinstance(model, Mapping) or not (found := list(secrets_in(model.get("extra")))):
        return dict(settings)
    return {**settings, "model": {**model, "extra": masked(model["extra"], Masker(found))}}

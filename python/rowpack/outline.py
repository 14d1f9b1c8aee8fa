"""A reply written in advance, with blanks for a small model to fill.

A CPU reads a token about four times as fast as it writes one, so the fixed text is cheap, and no
row can be skipped or renumbered.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rowpack.exchange import Request


@dataclass(frozen=True, slots=True)
class Cue:
    """Words put in the model's mouth to steer it. They are left out of the reply."""

    text: str


@dataclass(frozen=True, slots=True)
class Ask:
    """A turn of the user's, left out of the reply. The model answers it in a new turn."""

    text: str


@dataclass(frozen=True, slots=True)
class Blank:
    """What the model writes: text that fits a GBNF expression, or JSON that fits a schema."""

    form: str | Mapping[str, Any]
    #: Texts after which nothing can follow. Knowing them saves asking the model whether it is done.
    endings: tuple[str, ...] = ()


#: A plain string goes into the reply as it is.
Outline = tuple[str | Ask | Cue | Blank, ...]


@dataclass(frozen=True, slots=True)
class OutlinedRequest(Request):
    """Given only to backends whose traits say `small`."""

    outline: Outline = ()

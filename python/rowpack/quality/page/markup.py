"""HTML in which every string is text, unless it was built here."""

import html
from collections.abc import Iterable, Sequence

# Browsers drop or obey control characters. Their pictures show that they were there.
_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"}


class Markup(str):
    """Text that is HTML already."""


def tag(name: str, classes: str = "", *children: str, **attributes: object) -> Markup:
    pairs = {"class": classes} if classes else {}
    pairs |= {key.replace("_", "-"): _value(value) for key, value in attributes.items()}
    written = "".join(f' {key}="{html.escape(value)}"' for key, value in pairs.items())
    return Markup(f"<{name}{written}>{joined(children)}</{name}>")


def joined(parts: Iterable[str]) -> Markup:
    return Markup("".join(p if isinstance(p, Markup) else _escaped(p) for p in parts))


def table(classes: str, headings: Sequence[str], lines: Iterable[Markup]) -> Markup:
    head = tag("thead", "", tag("tr", "", *(tag("th", "", text) for text in headings)))
    return tag("div", "rp-scroll", tag("table", classes, head, tag("tbody", "", *lines)))


def line(cells: Iterable[str], classes: str = "") -> Markup:
    return tag("tr", classes, *(tag("td", "", cell, dir="auto") for cell in cells))


def _escaped(text: str) -> str:
    return html.escape(text.translate(_PICTURES).encode("utf-8", "replace").decode())


def _value(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)

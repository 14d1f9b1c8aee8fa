"""What to tell a user whose replies hold no row: the option that would read them."""

import re

from rowpack import _core
from rowpack.errors import shell_word

_SHOWN = 200
_SEARCHED = 4000
_ROW_KEY = re.compile(r"""["'](\w{1,40})["']\s*:\s*["']?1["']?\s*[,}]""")
# An opening tag, or up to two words and a sign, around a number.
_BEFORE = r"<\w[^<>\d\n]{0,40}|(?:[^\W\d]{1,20} )?[^\W\d]{0,20} ?[#(\[]?"
_MARKER = re.compile(rf"""({_BEFORE})1(?!\d)(["']?>|[\]).,:]{{0,2}})""")


def option_for(reply: str) -> tuple[str, str] | None:
    """The argument and value with which rows would be found in a reply."""
    text = _core.without_thinking(reply)[:_SEARCHED]
    if _core.scan_rows(text, 1).faults:  # row tags, though none is whole
        return None
    if _core.scan_lines(text, 1).slots[0]:
        return "wire", "lines"
    for key in _ROW_KEY.findall(text):
        if key != "row" and (
            re.search(rf"{key}\W{{1,6}}2\b", text) or key.lower() in ("id", "index")
        ):
            return "row_key", key
    for before, after in _MARKER.findall(text):
        words = before.lstrip().split(" ")
        for start in (" ".join(words[count:]) for count in range(len(words))):
            if (start + after).strip() and f"{start}2{after}".lower() in text.lower():
                return "marker", f"{start}{{n}}{after}"
    return None


def nothing_found(reply: str) -> str:
    shown = repr(reply[:_SHOWN]) + "..." * (len(reply) > _SHOWN)
    if option := option_for(reply):
        name, value = option
        cure = (
            f'Read it with {name}="{value}"'
            if '"' not in value
            else f"Read it with {name}={value!r}"
        )
        cure += f" (--{name.replace('_', '-')} {shell_word(value)})."
    else:
        cure = (
            "If each reply is one answer, pass --unpacked. If its rows are numbered some other "
            "way, say how with --wire lines, --marker or --row-key."
        )
    return f"No row was found. The first reply is {shown}. {cure}"

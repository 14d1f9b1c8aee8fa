"""The user's prompt or messages, with `{column}` fields, and how they become each row's prompt."""

import copy
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import zip_longest
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.exchange import Attachment, Message, Role

# A brace group with a quote or a line break in it is JSON or code, not a column's name.
_BRACES = re.compile(r"""\{\{|\{(?P<field>(?![ \t]*['}])[^{}"\r\n]+)\}|\{|\}""")


@dataclass(frozen=True, slots=True)
class Pattern:
    """Literal text around fields: `literals` has one more item than `fields`."""

    literals: tuple[str, ...]
    fields: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        """Read a template. `{{` and `}}` are single braces, and JSON needs no doubling."""
        literals: list[list[str]] = [[]]
        fields: list[str] = []
        opened: list[str] = []
        at = 0
        while token := _BRACES.search(text, at):
            literals[-1].append(text[at : token.start()])
            at = token.end()
            if token["field"]:
                fields.append(token["field"])
                literals.append([])
                continue
            literals[-1].append(token[0][0])
            if token[0] != "}":
                opened.append(token[0])
            elif (opened.pop() if opened else "{{") == "{{" and text.startswith("}", at):
                # Only a doubled opener has a doubled closer: nested JSON keeps both its braces.
                at += 1
        literals[-1].append(text[at:])
        return cls(tuple("".join(pieces) for pieces in literals), tuple(fields))

    def __str__(self) -> str:
        return self.fill({name: f"{{{name}}}" for name in self.fields})

    def __add__(self, other: "Pattern") -> "Pattern":
        seam = self.literals[-1] + other.literals[0]
        return Pattern((*self.literals[:-1], seam, *other.literals[1:]), self.fields + other.fields)

    def renamed(self, rename: Callable[[str], str]) -> "Pattern":
        return Pattern(self.literals, tuple(map(rename, self.fields)))

    def with_fields(self, names: Sequence[str]) -> "Pattern":
        """Make a field of each `{name}` that `parse` took for JSON."""
        braced = re.compile(f"\\{{({'|'.join(map(re.escape, names))})\\}}")
        whole = Pattern(("",))
        for literal, field in zip_longest(self.literals, self.fields):
            pieces = braced.split(literal)
            whole += Pattern(tuple(pieces[::2]), tuple(pieces[1::2]))
            whole += Pattern(("",)) if field is None else Pattern(("", ""), (field,))
        return whole

    def fill(self, values: Mapping[str, str]) -> str:
        rest = zip(self.fields, self.literals[1:], strict=True)
        return self.literals[0] + "".join(values[name] + literal for name, literal in rest)

    def fill_column(self, columns: Mapping[str, pa.Array]) -> pa.Array:
        """`fill` for every row of some large-string columns with no nulls."""
        pieces = [pa.scalar(self.literals[0], pa.large_string())]
        for name, literal in zip(self.fields, self.literals[1:], strict=True):
            pieces += [columns[name], pa.scalar(literal, pa.large_string())]
        return pc.binary_join_element_wise(*pieces, pa.scalar("", pa.large_string()))

    def hoist(self) -> tuple[str, "Pattern", str]:
        """Split off the whole lines before the first field and after the last."""
        first, *between, last = self.literals
        start = first.rfind("\n") + 1
        line_end = re.search(r"\r?\n", last)
        end = line_end.start() if line_end else len(last)
        return (
            first[:start],
            Pattern((first[start:], *between, last[:end]), self.fields),
            last[end:],
        )


#: Turns a path or a URL, and its template, into an attachment. Packing itself does no I/O.
Loader = Callable[[str, Pattern], Attachment]

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}
_BLANK_LINE = Pattern(("\n\n",))


@dataclass(frozen=True, slots=True)
class Turn:
    role: Role
    text: Pattern
    files: tuple[Pattern, ...] = ()

    def changed(self, change: Callable[[Pattern], Pattern]) -> "Turn":
        return Turn(self.role, change(self.text), tuple(map(change, self.files)))


@dataclass(frozen=True, slots=True)
class Template:
    turns: tuple[Turn, ...]
    from_messages: bool = False

    @classmethod
    def of(cls, prompt: object, messages: object = None, system: object = None) -> "Template":
        if (prompt is None) == (messages is None):
            raise ArgumentError("Give either a prompt or messages=, and not both.")
        if messages is None:
            turns: tuple[Turn, ...] = (Turn("user", Pattern.parse(_text(prompt, "the prompt"))),)
        else:
            turns = _parse_messages(messages)
        if not any(turn.role == "user" for turn in turns):
            raise ArgumentError('The messages need one with the role "user".')
        if system is not None and _text(system, "system"):
            turns = (Turn("system", Pattern.parse(str(system))), *turns)
        template = cls(turns, from_messages=messages is not None)
        if not any(re.search(r'\{[^{}]*["\n][^{}]*\}', str(turn.text)) for turn in turns):
            template.check_fields()  # or only a table can tell
        return template

    def check_fields(self) -> None:
        if not self.fields:
            raise ArgumentError(
                "The prompt names no column, so every row would get the same question. "
                "Put a column's name in single braces, as in {text}."
            )

    @property
    def fields(self) -> tuple[str, ...]:
        return _fields([part for turn in self.turns for part in (turn.text, *turn.files)])

    @property
    def system_fields(self) -> tuple[str, ...]:
        return _fields([turn.text for turn in self.turns if turn.role == "system"])

    @property
    def own_fields(self) -> tuple[str, ...]:
        """Those that make a row what it is. With all of them blank, there is nothing to ask."""
        turns = [turn for turn in self.turns if turn.role != "system"]
        return replace(self, turns=tuple(turns)).fields or self.fields

    @property
    def files(self) -> list[Pattern]:
        return [file for turn in self.turns for file in turn.files]

    def renamed(self, rename: Callable[[str], str]) -> "Template":
        return self._changed(lambda part: part.renamed(rename))

    def with_columns(self, names: Sequence[str]) -> "Template":
        """Braces around exactly a column's name are a field, even if they look like JSON."""
        odd = [name for name in names if name and not Pattern.parse(f"{{{name}}}").fields]
        return self._changed(lambda part: part.with_fields(odd)) if odd else self

    def with_system(self, text: str) -> "Template":
        others = (turn for turn in self.turns if turn.role != "system")
        return replace(self, turns=(Turn("system", Pattern((text,))), *others))

    def _changed(self, change: Callable[[Pattern], Pattern]) -> "Template":
        return replace(self, turns=tuple(turn.changed(change) for turn in self.turns))

    @property
    def why_unpackable(self) -> str | None:
        """Why rows of this template cannot share a request, if they cannot."""
        if self.files:
            return "a file or an image cannot go inside a row's tags"
        if any(turn.role == "assistant" for turn in self.turns):
            return "a conversation with assistant turns belongs to one row"
        if not _joined(self.turns, "user").fields:
            return "only the system text differs between rows, and a request has just one"
        return None

    def identity(self) -> dict[str, Any]:
        """The template as settings: plain for a prompt, spelled out for a conversation."""
        if self.why_unpackable is None and not self.system_fields:
            system = _joined(self.turns, "system")
            return {"prompt": str(_joined(self.turns, "user")), "system": str(system) or None}
        return {"messages": [[t.role, str(t.text), *map(str, t.files)] for t in self.turns]}


class Prompter(ABC):
    """Turns a table's columns into each row's prompt, and a prompt into messages."""

    #: The text that all rows share: the system's, and the lines before and after a row's own.
    system = head = tail = constant_text = ""
    #: The template's own text between a row's fields, if rows may share what stands beside it.
    between: Sequence[str] = ()
    #: Worked examples: a prompt, and its answer as the user gave it.
    examples: Sequence[tuple[str, Any]] = ()
    #: What `keyed` calls the fields, if it names them. A store keeps the names that it first saw.
    key_fields: Sequence[str] = ()

    @abstractmethod
    def prompts(self, columns: Mapping[str, pa.Array]) -> pa.Array: ...

    def keyed(self, columns: Mapping[str, pa.Array]) -> pa.Array:
        """Each row's part of its key."""
        return self.prompts(columns)

    def systems(self, columns: Mapping[str, pa.Array]) -> list[str] | None:
        """Each row's system text, if that is no part of its prompt and differs between rows."""
        return None

    def with_system(self, text: str | None) -> "Prompter":
        """The prompter for the rows that have this one of `systems`."""
        return self

    def own_text(self, prompt: str) -> str:
        """A row's prompt, less the template's words. A NUL stands between two fields."""
        return prompt

    def under(self, key_fields: Sequence[str]) -> Self:
        renamed = copy.copy(self)
        renamed.key_fields = key_fields
        return renamed

    @abstractmethod
    def messages(self, prompt: str) -> list[Message]:
        """The messages that ask one row alone. The first is the system's, and may be empty."""


class TextPrompter(Prompter):
    """A template whose rows are each one text, so they can be packed."""

    def __init__(self, template: Template, hoist: bool) -> None:
        self._fields = self.key_fields = template.fields
        self._system = _joined(template.turns, "system")
        self.system = str(self._system)
        user = _joined(template.turns, "user")
        self.head, self._row, self.tail = user.hoist() if hoist else ("", user, "")
        self.constant_text = self.system + self.head + self.tail
        self.between = [text for text in self._row.literals[1:-1] if text] if hoist else ()

    def prompts(self, columns: Mapping[str, pa.Array]) -> pa.Array:
        return self._row.fill_column(columns)

    def keyed(self, columns: Mapping[str, pa.Array]) -> pa.Array:
        if not self._system.fields:
            return self.prompts(columns)
        return _as_json([columns[name] for name in self._fields], self.key_fields)

    def systems(self, columns: Mapping[str, pa.Array]) -> list[str] | None:
        return self._system.fill_column(columns).to_pylist() if self._system.fields else None

    def with_system(self, text: str | None) -> Prompter:
        return self if text is None else _with_system(self, text)

    def own_text(self, prompt: str) -> str:
        first, *between, last = self._row.literals
        text = prompt.removeprefix(first).removesuffix(last)
        for literal in filter(None, between):
            if text.count(literal) == between.count(literal):  # or the row has such words too
                text = text.replace(literal, "\0")
        return text

    def messages(self, prompt: str) -> list[Message]:
        user = Message("user", self.head + prompt + self.tail, shared=len(self.head))
        return [Message("system", self.system, shared=len(self.system)), user]


@lru_cache(maxsize=256)
def _with_system(prompter: TextPrompter, text: str) -> TextPrompter:
    """The same object each time, since a wire keeps the text that it shares by its prompter."""
    filled = copy.copy(prompter)
    filled.system, filled.constant_text = text, text + filled.head + filled.tail
    return filled


class ConversationPrompter(Prompter):
    """A template whose rows are each a conversation. A row's prompt is its fields, as JSON."""

    def __init__(self, template: Template, load: Loader) -> None:
        self._template = template
        self._load, self.key_fields = load, template.fields
        self.constant_text = "".join("".join(turn.text.literals) for turn in template.turns)

    def prompts(self, columns: Mapping[str, pa.Array]) -> pa.Array:
        return _as_json([columns[name] for name in self._template.fields], self.key_fields)

    def own_text(self, prompt: str) -> str:
        return "\0".join(json.loads(prompt).values())

    def messages(self, prompt: str) -> list[Message]:
        values = dict(zip(self._template.fields, json.loads(prompt).values(), strict=True))
        system = _joined(self._template.turns, "system")
        messages = [Message("system", system.fill(values), shared=len(system.literals[0]))]
        same_so_far = not system.fields
        for turn in self._template.turns:
            if turn.role == "system":
                continue
            located = [(file.fill(values).strip(), file) for file in turn.files]
            same_so_far = same_so_far and not _fields(turn.files)
            shared = len(turn.text.literals[0]) if same_so_far else 0
            files = tuple(self._load(location, file) for location, file in located if location)
            messages.append(Message(turn.role, turn.text.fill(values), files, shared))
            same_so_far = same_so_far and not turn.text.fields
        return messages


def _as_json(columns: Sequence[pa.Array], names: Sequence[str]) -> pa.Array:
    rows = zip(*(column.to_pylist() for column in columns), strict=True)
    texts = [json.dumps(dict(zip(names, row, strict=True)), ensure_ascii=False) for row in rows]
    return pa.array(texts, pa.large_string())


def _fields(patterns: Sequence[Pattern]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for pattern in patterns for name in pattern.fields))


def _joined(turns: Sequence[Turn], role: Role) -> Pattern:
    return _join([turn.text for turn in turns if turn.role == role])


def _join(patterns: Sequence[Pattern]) -> Pattern:
    whole = patterns[0] if patterns else Pattern(("",))
    for pattern in patterns[1:]:
        whole = whole + _BLANK_LINE + pattern
    return whole


def _text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise ArgumentTypeError(f"Give {what} as a string, not as {type(value).__name__}.")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ArgumentError(f"There is a broken character in {what}. Save it as UTF-8.") from None
    return value


def _parse_messages(messages: object) -> tuple[Turn, ...]:
    example = 'messages=[{"role": "user", "content": "{text}"}]'
    if isinstance(messages, str) or not isinstance(messages, Sequence):
        raise ArgumentTypeError(f"Give messages as a list, as in {example}.")
    turns = []
    for message in messages:
        if not isinstance(message, Mapping) or not {"role", "content"} <= message.keys():
            raise ArgumentTypeError(f"Each message needs a role and content, as in {example}.")
        role = _ROLES.get(str(message["role"]))
        if role is None:
            raise ArgumentError(f"Unknown role {message['role']!r}: use system, user or assistant.")
        turn = _parse_content(role, message["content"])
        if turn.files and role != "user":
            raise ArgumentError(f"Only a user message can hold a file; move it from the {role}'s.")
        turns.append(turn)
    return tuple(turns)


def _parse_content(role: Role, content: object) -> Turn:
    texts: list[Pattern] = []
    files: list[Pattern] = []
    for part in content if isinstance(content, list | tuple) else [content]:
        if not isinstance(part, Mapping):
            texts.append(Pattern.parse(_text(part, "a message's content")))
        elif part.get("type") == "text":
            texts.append(Pattern.parse(_text(part.get("text"), "a part's text")))
        else:
            files.append(Pattern.parse(_location(part)))
    return Turn(role, _join(texts), tuple(files))


def _location(part: Mapping[str, Any]) -> str:
    """The path or URL of a file part, written our way or OpenAI's."""
    kind = part.get("type")
    if kind in ("image", "file", "image_url"):
        inner = part.get(kind, part)
        if isinstance(inner, Mapping):
            inner = inner.get("path") or inner.get("url") or inner.get("file_data")
        if isinstance(inner, str):
            return inner
    raise ArgumentError(
        'A part of a message is {"type": "text", "text": ...}, or {"type": "image" or "file"} '
        'with a "path" or a "url".'
    )

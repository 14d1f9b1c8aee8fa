"""One text with `{column}` fields."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

# A brace group with a quote or a line break in it is JSON or code, not a column's name.
_TOKEN = re.compile(r"""\{\{|\{(?P<field>(?![ \t]*['}])[^{}"\r\n]+)\}|\{|\}""")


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
        while token := _TOKEN.search(text, at):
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

"""One row to a line, both ways: `1 delivery|2`. A number costs far fewer tokens than two tags."""

from collections.abc import Sequence
from typing import Any

from rowpack.packing import echo
from rowpack.packing.answers import AnswerType, MultipleChoices, Structured, Tags
from rowpack.packing.rows import Rows
from rowpack.packing.template import Prompter
from rowpack.packing.wires import grammar
from rowpack.packing.wires.base import PackedWire
from rowpack.parsing import Misfit, Scan, ValueReader, line_as_tags, scan_lines


class Lines(PackedWire):
    name = "lines"
    wrapping_tokens = 2
    echo_name = "quote"

    def __init__(
        self, answer_type: AnswerType, echo: bool = False, rows_in_system: bool = False
    ) -> None:
        super().__init__(answer_type, echo, rows_in_system)
        if isinstance(answer_type, Tags) and len(answer_type.tags) > 1:
            self.sample = "|".join(answer_type.tags)
        self._fields = [ValueReader(kind) for kind in [str] * echo + _field_types(answer_type)]

    @staticmethod
    def why_unable(kind: AnswerType) -> str | None:
        """Why answers of this type cannot go in lines, if they cannot."""
        if isinstance(kind, Structured):
            return "a schema's answers are JSON"
        if isinstance(kind, Tags) and kind.lists:
            return f"the tag {kind.lists[0]} is a list"
        if any(mark in label for label in kind.all_labels() for mark in "|\r\n"):
            return "a choice holds a | or a line break"
        return None

    def instruction(self) -> str:
        kind, quote = self.answer_type, "a quote, |, " if self.echo else ""
        if isinstance(kind, Tags):
            fields = "".join(
                f"\n{name}: {'short text' if tag.hint == '...' else tag.hint.replace(' | ', ', ')}"
                for name, tag in kind.tags.items()
            )
            return f"{quote}and {'|'.join(kind.tags)} (leave an unknown value empty), where{fields}"
        return f"{quote}and {kind.wanted or 'its answer, with no line break'}."

    def how(self) -> str:
        return (
            "Each line is a separate item, after its number. Reply only with one line per item: "
            f"its number, a space, {self.instruction()}"
        )

    def items(self, rows: Rows, pack: Sequence[int]) -> str:
        return rows.writer.pack_lines(pack)

    def inert(self, text: str) -> str:
        return Rows.of([text]).writer.pack_lines([0]).removeprefix("1 ")

    def reply(self, examples: Sequence[tuple[str, Any]]) -> str:
        kind, lines = self.answer_type, []
        for prompt, example in examples:
            values = (
                kind.example_values(example) if isinstance(kind, Tags) else [[kind.spell(example)]]
            )
            fields = [value for (value,) in values]
            quote = [echo.sample(prompt.replace("|", " "))] if self.echo else []
            lines.append("|".join([*quote, *fields]))
        return Rows.of(lines).writer.pack_lines(range(len(lines)))

    def grammar(self, m: int) -> str:
        if isinstance(kind := self.answer_type, Tags):
            fields = [grammar.tag_value(tag, str, r"[^|\r\n]+") for tag in kind.kinds.values()]
        else:
            fields = [grammar.answer(kind, str, r"[^\r\n]+")]
        answer = ' "|" '.join([grammar.QUOTE] * self.echo + fields)
        return grammar.reply((f'"{n} " answer' for n in range(1, m + 1)), answer)

    def scan(self, text: str, m: int) -> Scan:
        names = list(kind.tags) if isinstance(kind := self.answer_type, Tags) else []
        return scan_lines(text, m, self._fields, names)

    def take_echo(self, slot: str) -> tuple[str | None, str]:
        quote, bar, rest = slot.partition("|")
        if not bar:
            return None, slot
        # With another bar, the quote could be longer, and the answer shorter.
        is_ambiguous = (
            "|" in rest and not self.answer_type.has_fields and not self.answer_type.wanted
        )
        return None if is_ambiguous else quote.replace("\\n", " "), rest

    def answer(self, text: str) -> str:
        kind = self.answer_type
        if isinstance(kind, Tags):
            if (tags := line_as_tags(text, list(kind.tags))) is None:
                raise Misfit(f"the line does not hold just {'|'.join(kind.tags)}")
            text = tags
        if kind.has_free_text and "\n" in text:
            raise Misfit("the answer has a line break, which a line cannot carry")
        return kind.check(text)

    def restored(self, answer: str, rows: Rows, row: int) -> str:
        if "\\n" not in answer or not self.answer_type.has_free_text:
            return answer
        prompt = rows.prompt(row)
        has_break = prompt.splitlines() != [prompt]
        if has_break == ("\\n" in prompt):
            raise Misfit("the answer's \\n may or may not be a line break")
        return self.answer_type.check(answer.replace("\\n", "\n")) if has_break else answer

    def row_tokens(self, prompter: Prompter, m: int, tokens: int) -> int:
        return tokens + m  # a line's break tends to join the stop before it

    def reply_tokens(self, m: int) -> int:
        kind = self.answer_type
        if not isinstance(kind, Tags):
            return super().reply_tokens(m)
        bars = len(kind.tags) - 1
        return super().reply_tokens(m) - m * (kind.expected_tokens - kind.value_tokens - bars)


def _field_types(kind: AnswerType) -> list[Any]:
    if isinstance(kind, Tags):
        return [each[0] if isinstance(each, list) else each for each in kind.kinds.values()]
    labels = kind.all_labels() + ["none"] * isinstance(kind, MultipleChoices)
    return [tuple(dict.fromkeys(labels)) or str]

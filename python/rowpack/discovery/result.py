"""The labels that were found, to read and as a file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from rowpack.discovery.questions import OTHER
from rowpack.errors import OutputError, printable
from rowpack.hints import PathLike
from rowpack.outputs import OutputFile
from rowpack.storage import as_path, cause_of
from rowpack.tables import formats, open_writer
from rowpack.usage import Usage, counted

EXAMPLES = 3
_SHOWN = 160
#: Labels are refined while more than this share of the rows fit none.
MOST_UNFITTED = 0.1


class Label(NamedTuple):
    name: str
    meaning: str
    #: Of the rows that the labels were tried on.
    share: float
    examples: list[str]


@dataclass(frozen=True, repr=False)
class Discovery:
    """Proposed labels. Print it to read them."""

    #: Each label and its meaning, for `Job(choices=...)`. The last is `other`.
    choices: dict[str, str]
    #: The rows that the labels were tried on: the prompt's columns, and each row's label.
    table: pa.Table
    #: The rows whose themes were read, and the trials that it took.
    read: int
    rounds: int
    usage: Usage
    store: Path | None
    notes: list[str]

    @property
    def labels(self) -> list[Label]:
        """The most common first, and `other` last."""
        *fields, answers = (column.to_pylist() for column in self.table.columns)
        texts: dict[str, list[str]] = {name: [] for name in self.choices}
        for answer, *values in zip(answers, *fields, strict=True):
            texts[answer].append(" ".join(" ".join(values).split()))
        labels = [
            Label(name, self.choices[name], len(own) / len(answers), _examples(own))
            for name, own in texts.items()
        ]
        return sorted(labels, key=lambda label: (label.name == OTHER, -label.share))

    @property
    def unfitted(self) -> float:
        return self.labels[-1].share

    def __str__(self) -> str:
        lines = []
        for label in self.labels:
            lines.append(f"{label.share:4.0%}  {label.name}: {label.meaning}")
            lines += [f"        {example}" for example in label.examples]
        lines.append(
            f"{counted(len(self.choices) - 1, 'label')} from {counted(self.read, 'row')}, after "
            f"{counted(self.rounds, 'round')}. The shares are of {counted(len(self.table), 'row')}"
            ", model-labelled."
        )
        return "\n".join(map(printable, [*lines, f"{self.usage}."]))

    __repr__ = __str__

    def save(self, path: PathLike) -> list[str]:
        """Write a file that `--choices @FILE` takes. Returns notes, as on a file that was kept."""
        format = formats.by_name(as_path(path).name)[0]
        if format in (None, "json") and path != "-":
            lines = "\n".join(f"{name}\t{meaning}" for name, meaning in self.choices.items())
            text = json.dumps(self.choices, indent=2, ensure_ascii=False) if format else lines
            try:
                with OutputFile(target := as_path(path)) as file:
                    file.stream.write(f"{text}\n".encode())
            except OSError as error:
                raise OutputError(f"Cannot write {target}: {cause_of(error, target)}.") from None
            return file.notes
        by_name = {label.name: label for label in self.labels}
        table = pa.Table.from_pylist([_as_row(by_name[name]) for name in self.choices])
        with open_writer(path, table.schema) as writer:
            writer.write(table)
        return writer.notes


def _examples(texts: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(texts))[:EXAMPLES]
    return [text if len(text) <= _SHOWN else f"{text[: _SHOWN - 3]}..." for text in distinct]


def _as_row(label: Label) -> dict[str, object]:
    examples = enumerate([*label.examples, *[""] * EXAMPLES][:EXAMPLES], 1)
    row = {"label": label.name, "meaning": label.meaning, "share": round(label.share, 3)}
    return row | {f"example_{number}": text for number, text in examples}

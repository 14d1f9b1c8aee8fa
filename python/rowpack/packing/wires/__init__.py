"""How a pack and its reply are written. Each wire is one file; `base` says what one must know."""

from typing import NamedTuple

from rowpack.packing.answers import AnswerType, Structured
from rowpack.packing.wires.bare import Bare
from rowpack.packing.wires.base import PackedWire, Wire
from rowpack.packing.wires.json_results import JsonResults
from rowpack.packing.wires.lines import Lines
from rowpack.packing.wires.row_tags import RowTags

#: The wires that a provider's batch may have been sent in, by the name that it recorded.
PACKED_WIRES: dict[str, type[PackedWire]] = {"tags": RowTags, "json": JsonResults, "lines": Lines}


class Wires(NamedTuple):
    """A step's two wires. Recovery ends with rows asked alone, whatever the pack size."""

    alone: Bare
    packed: PackedWire

    def of(self, m: int) -> Wire:
        return self.alone if m == 1 else self.packed


def choose_wires(
    answer_type: AnswerType,
    *,
    echo: bool = False,
    rows_in_system: bool = False,
    name: str | None = None,
) -> Wires:
    """With no `name`, the packed wire follows from the type."""
    packed = PACKED_WIRES["json" if isinstance(answer_type, Structured) else name or "tags"]
    return Wires(Bare(answer_type), packed(answer_type, echo, rows_in_system))

"""`too_long="truncate"`: cutting a row's fields until it fits the model's context."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError
from rowpack.packing.step import Step
from rowpack.packing.template import Template
from rowpack.tables.values import strings

_SHORTEST_CUT = 100


def room_for_a_row(steps: Sequence[Step]) -> int:
    """In bytes. Little text takes more than a token for three of them."""
    backend = steps[0].backend
    if not (context := backend.traits.context_tokens):
        raise ArgumentError(
            f'too_long="truncate" needs the context window of {backend.label}, which is not '
            "known. Give it with Model(context_tokens=) or --context-tokens."
        )
    reply = min(context // 4, backend.traits.output_tokens or context)
    room = 3 * (context - reply - max(step.alone_overhead for step in steps))
    if room < _SHORTEST_CUT:
        raise ArgumentError(
            f"The prompt leaves no room for a row in {context:,} tokens. Shorten it, or use a "
            "model with a larger context."
        )
    return room


def cut_to_fit(
    texts: Mapping[str, pa.Array], template: Template, room: int
) -> tuple[Mapping[str, pa.Array], list[int]]:
    """The longest fields lose their ends, so that a title survives beside its document."""
    uses = Counter(name for turn in template.turns for name in turn.text.fields)
    sizes = (pc.multiply(pc.binary_length(texts[name]), count) for name, count in uses.items())
    long = pc.indices_nonzero(pc.greater(reduce(pc.add, sizes), room)).to_pylist() if uses else []
    if not long:
        return texts, []
    values = {name: texts[name].to_pylist() for name in uses}
    for row in long:
        left, shares = room, uses.total()
        for data, name in sorted(
            ((values[n][row].encode(), n) for n in uses), key=lambda p: len(p[0])
        ):
            kept = data[: left // shares]
            values[name][row] = kept.decode(errors="ignore")
            left, shares = left - len(kept) * uses[name], shares - uses[name]
    return {**texts, **{name: strings(column) for name, column in values.items()}}, long

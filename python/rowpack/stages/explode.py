"""A row for each item of a list. A list of objects gives a column for each of their members."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import limits
from rowpack.errors import ArgumentError
from rowpack.options import Options
from rowpack.packing.answers import free_name
from rowpack.plan.columns import Columns
from rowpack.plan.plan import Plan
from rowpack.stages.base import Part, Stage, require_whole_table
from rowpack.tables import listed, open_table
from rowpack.tables.source import rows_per_batch


class Explode(Stage):
    name = "explode"
    keeps_rows = False

    @classmethod
    def setup_for(cls, plan: Plan, options: Options) -> Mapping[str, Any] | None:
        if (field := plan.job.explode) is None:
            return None
        require_whole_table("explode", plan, options)
        rules = plan.job.combine
        lists = [
            each.name
            for each in plan.spec.layout.value_schema(plan.answer_type)
            if pa.types.is_list(each.type)
            or "list" in (rules, isinstance(rules, Mapping) and rules.get(each.name))
        ]
        if field not in lists:
            known = f"The lists are {listed(lists)}" if lists else "The answer has none"
            raise ArgumentError(f"explode takes a field that is a list, not {field!r}. {known}.")
        return {"field": field}

    def reshape(self, parts: Iterator[Part], columns: Columns) -> Iterator[Part]:
        names = columns.of_field[self.setup["field"]]
        for part in parts:
            lengths = pc.list_value_length(part.new[names[0]]).fill_null(0).to_pylist()
            rows, items = [], list[int | None]()
            for row, (start, count) in enumerate(
                zip(accumulate([0, *lengths]), lengths, strict=False)
            ):
                rows += [row] * (count or 1)
                items += range(start, start + count) or [None]
            # A row's cells are repeated for each item, so they may come to far more.
            size = part.own.get_total_buffer_size()
            step = rows_per_batch(len(lengths), size, limits.BATCH_BYTES)
            others = part.new.drop_columns(names)
            lists = {name: pc.list_flatten(part.new[name]) for name in names}
            for at in range(0, max(len(rows), 1), step):
                some, taken = rows[at : at + step], pa.array(items[at : at + step], pa.int64())
                new = others.take(pa.array(some, pa.int64()))
                cells = {
                    name: lists[name].take(taken) if name in lists else new[name]
                    for name in part.new.column_names
                }
                own = open_table(part.own).take(some).table()
                origins = [part.origins[row] for row in some]
                yield Part(own, _spread(cells, names[0], columns.existing), origins, part.made)


def _spread(cells: dict[str, pa.ChunkedArray], field: str, existing: list[str]) -> pa.Table:
    """A member whose name is taken gets the field's name before its own."""
    if not pa.types.is_struct(kind := cells[field].type):
        return pa.table(cells)
    taken, members = [*existing, *(name for name in cells if name != field)], {}
    for member, values in zip(kind.names, cells[field].flatten(), strict=True):
        is_free = free_name(member, taken) == member
        taken.append(name := member if is_free else free_name(f"{field}_{member}", taken))
        members[name] = values
    sides = (members if name == field else {name: values} for name, values in cells.items())
    return pa.table({name: values for side in sides for name, values in side.items()})

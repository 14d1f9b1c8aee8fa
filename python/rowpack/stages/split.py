"""Cutting long texts into pieces, which are then rows like any others."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError
from rowpack.options import Options
from rowpack.packing.answers import free_name
from rowpack.plan.columns import Columns
from rowpack.plan.plan import Plan
from rowpack.stages.base import Part, Stage, require_whole_table
from rowpack.tables import Source, exact_text, find_column, open_table
from rowpack.tables.names import has_all
from rowpack.tables.splitting import SplitSource


class Splitting(Stage):
    name = "split"
    keeps_rows = False

    @classmethod
    def rows_for(cls, plan: Plan, source: Source) -> Source:
        if (size := plan.job.split) is None:
            return source
        roles = {"text": _long_column(plan, source, size)}
        taken = [*source.names, *plan.spec.layout.value_schema(plan.answer_type).names]
        for role in ("piece", "start", "seams") if plan.job.combine else ("piece", "start"):
            roles[role] = free_name(role, taken)
            if roles[role] != role and not plan.job.combine:
                source.note(f"There is already a column {role!r}, so a piece's is {roles[role]!r}.")
        return SplitSource(source, size, roles, plan.where.holds if plan.where else None)

    @classmethod
    def setup_for(cls, plan: Plan, options: Options) -> Mapping[str, Any] | None:
        if plan.job.split is None:
            return None
        require_whole_table("split", plan, options)
        if options.truth is not None:
            raise ArgumentError(
                "truth is about whole texts, and split asks about pieces. Run with combine, and "
                "then score the output with `rowpack score`."
            )
        return {"size": plan.job.split, "roles": dict(plan.roles)}

    def reshape(self, parts: Iterator[Part], columns: Columns) -> Iterator[Part]:
        roles, last = self.setup["roles"], -1
        made = [roles[role] for role in ("text", "piece", "start")]
        for part in parts:
            are_first = (piece == 1 for piece in part.own[roles["piece"]].to_pylist())
            origins = list(accumulate(are_first, initial=last))
            last = origins[-1]
            yield part._replace(origins=origins[1:], made=made)

    def stored_as(self, table: pa.Table) -> tuple[pa.Table, list[int]] | None:
        if not has_all([column := self.setup["roles"]["text"]], names := table.column_names):
            return None
        roles = {"text": find_column(column, names), "piece": free_name("piece", names)}
        pieces = SplitSource(open_table(table), self.setup["size"], roles).table()
        are_first = (piece == 1 for piece in pieces[roles["piece"]].to_pylist())
        return pieces.drop_columns(roles["piece"]), list(accumulate(are_first, initial=-1))[1:]


def _long_column(plan: Plan, source: Source, size: int) -> str:
    """Of the prompt's columns, the one with the longest text."""
    template = plan.template
    files = {name for file in template.files for name in file.fields}
    longest = {name: 0 for name in template.own_fields if name not in files}
    if not longest:
        raise ArgumentError("split cuts a column of text, and the prompt names only attachments.")
    for batch in source.batches(list(longest)) if len(longest) > 1 else ():
        for name, most in longest.items():
            longest[name] = max(most, pc.max(pc.utf8_length(exact_text(batch[name]))).as_py() or 0)
    first, *others = sorted(longest, key=longest.__getitem__, reverse=True)
    if others and longest[others[0]] > size:
        raise ArgumentError(
            f"split cuts one column, but both {first!r} and {others[0]!r} have texts of over "
            f"{size:,} characters. Join them, or raise split to {longest[others[0]]:,}."
        )
    return first

"""One row for each document, from its pieces' answers, by the rule that the user names."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from statistics import fmean
from typing import Any

import pyarrow as pa

from rowpack.errors import ArgumentError
from rowpack.options import Options
from rowpack.plan.columns import Columns
from rowpack.plan.plan import Plan
from rowpack.stages.base import Part, Stage
from rowpack.tables import listed

RULES = ("any", "all", "most", "first", "list", "sum", "mean", "min", "max")
_LARGEST_SUM = 2**63 - 1


class _Undecided(Exception):
    """A document's field has no value. With no message, a failed piece could change it."""


class Combine(Stage):
    name = "combine"
    keeps_rows = False

    @classmethod
    def setup_for(cls, plan: Plan, options: Options) -> Mapping[str, Any] | None:
        if (given := plan.job.combine) is None:
            return None
        if plan.job.split is None:
            raise ArgumentError("combine joins the pieces that split makes. Give split too.")
        if plan.job.coerce:
            raise ArgumentError("combine needs the fields' types beforehand. Leave coerce out.")
        schema = plan.spec.layout.value_schema(plan.answer_type)
        rules = dict.fromkeys(schema.names, given) if isinstance(given, str) else dict(given)
        if unknown := [name for name in rules if name not in schema.names]:
            raise ArgumentError(
                f"combine names {unknown[0]!r}, but the fields are {listed(schema.names)}."
            )
        for field in schema:
            _check(field, rules.get(field.name))
        return {"rules": rules, "roles": dict(plan.roles)}

    def reshape(self, parts: Iterator[Part], columns: Columns) -> Iterator[Part]:
        held = next(parts)
        for part in parts:
            # A document's pieces may lie in several chunks.
            if last := self._bounds(held)[-2:][0]:
                yield self._combined(_sliced(held, 0, last), columns)
            held = _joined(_sliced(held, last, len(held.own)), part)
        yield self._combined(held, columns)

    def _bounds(self, part: Part) -> list[int]:
        """Where each document starts, and where the last one ends."""
        pieces = part.own[self.setup["roles"]["piece"]].to_pylist()
        starts = (row for row, piece in enumerate(pieces) if not row or piece <= pieces[row - 1])
        return [*starts, len(pieces)]

    def _combined(self, part: Part, columns: Columns) -> Part:
        roles, bounds = self.setup["roles"], self._bounds(part)
        texts, seams = (part.own[roles[role]].to_pylist() for role in ("text", "seams"))
        cells, documents, wholes = part.new.to_pydict(), [], []
        for start, end in pairwise(bounds):
            own = {name: values[start:end] for name, values in cells.items()}
            documents.append(self._document(own, seams[start]["pieces"], part.new.schema, columns))
            pieces = zip(texts[start:end], seams[start:end], strict=True)
            whole = "".join(f"{seam['before']}{text}{seam['after']}" for text, seam in pieces)
            wholes.append(None if texts[start] is None else whole)
        firsts = part.own.take(pa.array(bounds[:-1], pa.int64()))
        field = firsts.field(index := firsts.column_names.index(roles["text"]))
        firsts = firsts.set_column(index, field, pa.array(wholes, field.type))
        return Part(
            firsts.drop_columns([roles[role] for role in ("piece", "start", "seams")]),
            pa.Table.from_pylist(documents, self._schema(part.new.schema, columns)),
            [part.origins[start] for start in bounds[:-1]],
        )

    def _schema(self, pieces: pa.Schema, columns: Columns) -> pa.Schema:
        """What stages say of a piece, such as who answered it, becomes a list."""
        kinds = {field.name: pa.list_(field.type) for field in pieces}
        for name in columns.outcome:
            kinds[name] = pieces.field(name).type
        for field, rule in self.setup["rules"].items():
            for name in columns.of_field[field]:
                kind = pieces.field(name).type
                wraps = rule == "list" and not pa.types.is_list(kind)
                kinds[name] = pa.float64() if rule == "mean" else pa.list_(kind) if wraps else kind
        return pa.schema(kinds)

    def _document(
        self, cells: dict[str, list[Any]], count: int, schema: pa.Schema, columns: Columns
    ) -> dict[str, Any]:
        ok, err = columns.outcome
        failed = [piece for piece, is_ok in enumerate(cells[ok]) if is_ok is False]
        is_asked, row, errors = (
            any(each is not None for each in cells[ok]),
            dict[str, Any](cells),
            [],
        )
        for field, rule in self.setup["rules"].items():
            names = columns.of_field[field]
            row |= dict.fromkeys(names)
            try:
                if len(cells[ok]) != count:
                    raise _Undecided("forgotten: some of its pieces were erased from the store")
                if is_asked:
                    equal = partial(self.scope.kind.canonical, schema.field(names[0]))
                    pieces = _deciding(field, rule, cells[names[0]], failed, equal)
                    row |= {name: _value(rule, [cells[name][n] for n in pieces]) for name in names}
            except _Undecided as why:
                errors.append(str(why) or _of_piece(cells[err][failed[0]], failed[0], count))
        return row | {ok: not errors if is_asked else None, err: errors[0] if errors else None}


def _check(field: pa.Field, rule: str | None) -> None:
    is_number = pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
    if rule not in RULES:
        problem = "no rule" if rule is None else f"the unknown rule {rule!r}"
        cure = f"The rules are {', '.join(RULES)}."
    elif rule in ("any", "all") and not pa.types.is_boolean(field.type):
        problem, cure = f"the rule {rule}", f"That needs true or false: --tags {field.name}:bool."
    elif rule in ("sum", "mean", "min", "max") and not is_number:
        problem, cure = f"the rule {rule}", f"That needs numbers: --tags {field.name}:int."
    else:
        return
    raise ArgumentError(f"combine has {problem} for the field {field.name!r}. {cure}")


def _deciding(
    field: str, rule: str, values: list[Any], failed: list[int], equal: Callable[[Any], Hashable]
) -> list[int]:
    """The pieces whose values make the result. An empty value takes no part."""
    given = [n for n, value in enumerate(values) if value not in (None, []) and n not in failed]
    if rule in ("any", "all") and (found := [n for n in given if values[n] == (rule == "any")]):
        return found
    if rule == "first" and given and not (failed and failed[0] < given[0]):
        return given
    if rule == "most" and given:
        (winner, most), (_, next_most), *_ = [
            *Counter(equal(values[n]) for n in given).most_common(2),
            (None, 0),
        ]
        if most > next_most + len(failed):
            return [n for n in given if equal(values[n]) == winner]
        if not failed:
            raise _Undecided(f"tie: no value of {field} is more common than all the others")
    if failed:
        raise _Undecided
    return given


def _value(rule: str, values: list[Any]) -> Any:
    if rule == "list":
        return [item for each in values for item in (each if isinstance(each, list) else [each])]
    if not values:
        return None
    folds: dict[str, Callable[[list[Any]], Any]] = {
        "sum": sum,
        "mean": fmean,
        "min": min,
        "max": max,
    }
    value = folds[rule](values) if rule in folds else values[0]
    if type(value) is int and abs(value) > _LARGEST_SUM:
        raise _Undecided("misfit: the sum is too large for a whole number")
    return value


def _of_piece(error: str, piece: int, count: int) -> str:
    reason, _, detail = error.partition(": ")
    return f"{reason}: in piece {piece + 1} of {count}, {detail}" if count > 1 else error


def _sliced(part: Part, start: int, end: int) -> Part:
    return Part(part.own[start:end], part.new[start:end], part.origins[start:end])


def _joined(*parts: Part) -> Part:
    origins: Sequence[int] = [origin for part in parts for origin in part.origins]
    own, new = (pa.concat_tables(part[side] for part in parts) for side in (0, 1))
    return Part(own, new, origins)

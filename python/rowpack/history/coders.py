"""How far the people who checked a run agree, among themselves and with the model."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from rowpack.errors import InputError, printable
from rowpack.history.review import TO_SETTLE, SheetLine, sheet
from rowpack.history.stored_run import StoredRun
from rowpack.quality.alpha import Level, alpha_of
from rowpack.quality.cells import EMPTY, Cell, Spellings
from rowpack.quality.evidence import Estimate
from rowpack.stages.corrections import DISPUTED, SETTLED, Checks, asked_columns
from rowpack.stages.scores import answer_cells
from rowpack.usage import counted

_UNNAMED = "(unnamed)"


@dataclass(frozen=True, repr=False)
class Coders:
    """Krippendorff's alpha, by field. It is None where there is too little to compare."""

    #: How many texts each person checked.
    checked: dict[str, int]
    among_coders: dict[str, Estimate | None]
    #: With the model as one more coder.
    with_model: dict[str, Estimate | None]
    #: A sheet of the rows on which they differ. Fill it in, and give it to `Store.correct`.
    to_settle: pa.Table

    def __str__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    __repr__ = __str__

    def _lines(self) -> Iterator[str]:
        yield f"Checked: {', '.join(f'{n:,} by {who}' for who, n in self.checked.items())}."
        for name, alpha in self.among_coders.items():
            among = f"{shown_alpha(alpha)} among the coders, and " * (len(self.checked) > 1)
            yield f"{name}: alpha {among}{shown_alpha(self.with_model[name])} with the model."
        yield f"{counted(len(self.to_settle), 'row')} to settle."


def shown_alpha(alpha: Estimate | None) -> str:
    return f"{alpha.value:.2f} ({alpha.low:.2f} to {alpha.high:.2f})" if alpha else "undefined"


def coders_of(run: StoredRun, level: Level, keep: Any) -> Coders:
    """Each text counts once. Numbers are compared at `level`, and other fields as labels."""
    scope, checks = run.scope, Checks(run.scope)
    schema = scope.layout.field_schema(scope.kind)
    spellings = {name: Spellings(scope.kind.equality) for name in schema.names}
    ratings = {name: dict[str, list[Cell]]() for name in schema.names}
    checked, disputed = defaultdict[str, set[str]](set), dict[int, SheetLine]()
    beside = defaultdict[str, dict[int, str]](dict)
    for rows in run.chunks() if checks else ():
        answers = run.scoring.answers(rows)
        said = answers.columns(scope.kind, scope.layout.into)
        ids = checks.ids(rows, asked_columns(scope, rows.table))
        for name, by_row in checks.by_coder(rows).items():
            own, type = spellings[name], schema.field(name).type
            model = answer_cells(own, answers, said[name])
            for row, values in sorted(by_row.items()):
                if ids[row] in ratings[name]:
                    continue
                people = {who or _UNNAMED: v for who, v in values.items() if who != SETTLED}
                given = own.cells(pa.array(people.values(), type))
                cells = [EMPTY if cell is None else cell for cell in given]
                ratings[name][ids[row]] = [model[row], *cells]
                for who, cell in zip(people, cells, strict=True):
                    checked[who].add(ids[row])
                    beside[f"{name} by {who}"][rows.positions[row]] = str(own.name(cell))
                if checks.truth(values) is DISPUTED:
                    disputed[rows.positions[row]] = SheetLine(ids[row], TO_SETTLE)
    if not checked:
        raise InputError("Nobody has checked this job's rows yet. Start with `rowpack review`.")

    def alpha(field: pa.Field, first: int) -> Estimate | None:
        is_number = pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
        is_ranked = is_number and level != "nominal"
        rows = (
            [cell for cell in cells[first:] if not (is_ranked and cell == EMPTY)]
            for cells in ratings[field.name].values()
        )
        return alpha_of(rows, spellings[field.name], level if is_number else "nominal")

    return Coders(
        {who: len(texts) for who, texts in checked.items()},
        {field.name: alpha(field, 1) for field in schema},
        {field.name: alpha(field, 0) for field in schema},
        sheet(run, disputed, keep, blind=True, beside=beside),
    )

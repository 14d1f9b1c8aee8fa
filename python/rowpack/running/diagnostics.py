"""The columns that `diagnostics=True` adds."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.packing.rows import RowError, Verdict
from rowpack.running.answers import Answers
from rowpack.running.store.records import Outcome

_FINISHES = {
    "auth": "error:auth",
    "quota": "error:billing",
    "rate_limit": "error:rate_limit",
    "server": "error:server",
    "bad_request": "error:param",
    "not_found": "error:param",
    "context_length": "error:param",
    "refusal": "filter",
}


def columns(answers: Answers, into: str, family: str | None) -> dict[str, pa.Array]:
    def of_outcome(read: Callable[[Outcome], Any], kind: pa.DataType) -> pa.Array:
        return pa.array([each and read(each) for each in answers.outcomes], kind)

    def of_answer(read: Callable[[Outcome], int]) -> pa.Array:
        return of_outcome(lambda each: read(each) if type(each.verdict) is str else None, whole)

    def spent(index: int, kind: pa.DataType) -> pa.Array:
        rows = map(answers.spend.get, range(len(answers.outcomes)))
        return pa.array([row and row[index] for row in rows], kind)

    text, whole = pa.string(), pa.int64()
    sent, received = spent(0, whole), spent(1, whole)
    by_suffix = {
        "finish": pa.array(map(_finish, answers.verdicts), text),
        "sent": sent,
        "rec": received,
        "tot": pc.add(sent, received),
        "reason": spent(3, whole),
        "cached": spent(2, whole),
        "id": of_outcome(lambda each: each.call.response_id, text),
        "status": of_outcome(lambda each: each.call.status, whole),
        "ecode": of_outcome(lambda each: each.call.code, text),
        "param": of_outcome(lambda each: each.call.param, text),
        "t": spent(4, pa.float64()),
        "rowpack": of_outcome(lambda each: each.call.pack, text),
        "rpn": of_answer(lambda each: each.call.size),
        "rpi": of_answer(lambda each: each.place + 1),
    }
    named = {f"{into}_{suffix}": column for suffix, column in by_suffix.items()}
    if family is not None:
        named |= {f"{family}_ok": answers.ok, f"{family}_data": answers.texts}
    if family == "structured":
        misfits = [_misfit(verdict) for verdict in answers.verdicts]
        named |= {"structured_valid": answers.ok, "structured_error": pa.array(misfits, text)}
    return named


def _finish(verdict: Verdict | None) -> str:
    if not isinstance(verdict, RowError):
        return "skipped" if verdict is None else "stop"
    return _FINISHES.get(verdict.reason) or f"error:rowpack_{verdict.reason}"


def _misfit(verdict: Verdict | None) -> str | None:
    return verdict.detail if isinstance(verdict, RowError) and verdict.reason == "misfit" else None

"""What the core's workers read answers with, and what they may ask of Python."""

import json
from functools import partial
from typing import Any

from rowpack import _core
from rowpack.parsing.conforming import SchemaReader
from rowpack.parsing.wanted import AnswerColumns, whole_answers
from rowpack.reparsing.settings import ReparseSettings


def answer_plan(wanted: AnswerColumns, settings: ReparseSettings) -> dict[str, Any]:
    validation = None
    if (schema := wanted.schema) and settings.unpacked:
        # The core proves that most answers fit. `misfit` judges the others.
        reader = SchemaReader(schema)
        provable = None if reader.changes_values else json.dumps(schema.document)
        validation = whole_answers(schema), reader.misfit, provable
    return {
        "parsers": [wanted.compiled(coerce) for coerce in (False, True)],
        "read": partial(_read_in_python, wanted) if wanted.needs_python else None,
        "validation": validation,
        "answers": wanted.names,
        "problem": wanted.problem,
        "is_json": True if wanted.is_json else False if wanted.tags else None,
        "packed": not settings.unpacked,
        "diagnose": bool(settings.diagnose),
    }


def _read_in_python(
    wanted: AnswerColumns, replies: _core.Table, coerce: bool, usual_m: int | None
) -> Any:
    """For a schema's validators and dates."""
    from rowpack.parsing.columns import read_answers
    from rowpack.parsing.inputs import as_table

    return read_answers(wanted, _core.Replies(as_table(replies), None, 1), coerce, usual_m)

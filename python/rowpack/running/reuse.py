"""Finding the answers that a store has already, when a job differs only in ways that shape none.

A job's fingerprint follows from its settings as the first release spelled them, and some of those
shape no answer: a limit on the reply's length, and the names of the columns. So a job takes over
the fingerprint of an earlier one that is the same but for these, and with it its rows' keys.
"""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import pyarrow as pa

from rowpack.errors import ArgumentError, RowpackError
from rowpack.packing.rows import Chunks
from rowpack.packing.template import ConversationPrompter, Template
from rowpack.providers.masking import without_secrets
from rowpack.running.arguments import STORE_SUFFIX
from rowpack.running.attachments import load_attachment
from rowpack.running.loading import keyed, read_chunks
from rowpack.running.plan import Plan, make_plan
from rowpack.store.records import StoredJobs
from rowpack.store.scratch import KeyMap
from rowpack.store.spellings import (
    FIELD_MARK,
    SHAPE,
    UNASKED,
    UNKEYED,
    fingerprint,
    numbered_fields,
    shape_of,
    variants,
)
from rowpack.store.sqlite import SqliteStore, open_store
from rowpack.tables import Source, as_text, open_table

#: An answer that was cut off is never stored, so these shape none that is.
_LENGTH_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_TEMPLATE = ("prompt", "system", "messages")
_BRACED_WORD = re.compile(r"\{\w+\}")
_MOST_NEIGHBOURS = 50
_SHOWN = 120
_CONTEXT = 30


def as_stored(plan: Plan, jobs: StoredJobs) -> Plan:
    """The plan, keyed as the same job is in a store."""
    stored = list(jobs.settings)
    for job in [plan.fingerprint] * (plan.fingerprint in stored) + stored[::-1]:
        if (names := _field_names(plan, job, jobs)) is not None:
            return replace(_with_field_names(plan, names), fingerprint=job)
    if plan.fingerprint in jobs.settings:  # `{{t}} {text}` and `{t} {{text}}` are spelled alike
        return replace(plan, fingerprint=fingerprint(plan.settings | shape_of(plan.template)))
    return plan


def as_stored_at(plan: Plan, path: Path | None) -> Plan:
    """The same, for a store that is not open, and may not be there."""
    if path:
        with suppress(RowpackError), open_store(path, write=False) as store:
            return as_stored(plan, store.runs.jobs())
    return plan


def _field_names(plan: Plan, job: str, jobs: StoredJobs) -> Sequence[str] | None:
    """What a stored job called each of the plan's fields, if it is the same job."""
    runs, template = jobs.settings[job], plan.template
    own, wanted = shape_of(template)[SHAPE], json.dumps(numbered_fields(template))
    shapes = {settings[SHAPE] for settings in runs if SHAPE in settings}
    if shapes - {own}:
        return None
    # The first release kept no shape, but its requests show which braces were no fields.
    request = None if shapes else jobs.request(job)
    if request and not all(word in request for word in _BRACED_WORD.findall(wanted)):
        return None
    if job == plan.fingerprint:
        return template.fields
    if not runs or _besides_template(runs[0]) != _besides_template(plan.settings):
        return None
    stored = json.dumps({name: runs[0][name] for name in _TEMPLATE if name in runs[0]})
    # Split at each field's number, which stands between two marks.
    pieces = wanted.split(json.dumps(FIELD_MARK)[1:-1])
    pattern = '((?:[^{}"\\\\]|\\\\.)+)'.join(map(re.escape, pieces[::2]))
    if not (found := re.fullmatch(pattern, stored)):
        return None
    pairs = list(dict.fromkeys(zip(pieces[1::2], found.groups(), strict=True)))
    names = [json.loads(f'"{name}"') for _, name in sorted(pairs, key=lambda pair: int(pair[0]))]
    return names if len(names) == len(set(names)) == len(template.fields) else None


def _besides_template(settings: Mapping[str, Any]) -> str:
    flat = _flat(settings)
    extra = {k: v for k, v in (flat.get("extra") or {}).items() if k not in _LENGTH_LIMITS}
    rest = {k: v for k, v in flat.items() if k not in (*_TEMPLATE, *_LENGTH_LIMITS)}
    return json.dumps(rest | {"extra": extra}, sort_keys=True)


def _with_field_names(plan: Plan, names: Sequence[str]) -> Plan:
    if not plan.template.why_unpackable or tuple(names) == plan.template.fields:
        return plan
    prompter = _RenamedPrompter(plan.template, dict(zip(plan.template.fields, names, strict=True)))
    prompter.__dict__ = vars(plan.steps[0].prompter) | vars(prompter)
    return replace(plan, steps=tuple(replace(step, prompter=prompter) for step in plan.steps))


class _RenamedPrompter(ConversationPrompter):
    """A conversation's prompt holds its fields' names, so it keeps those that the store knows."""

    def __init__(self, template: Template, names: Mapping[str, str]) -> None:
        super().__init__(template.bound(names.__getitem__), load_attachment)
        self._names = names

    def prompts(self, columns: Mapping[str, pa.Array]) -> pa.Array:
        return super().prompts({stored: columns[own] for own, stored in self._names.items()})


def share_answers(
    plan: Plan, source: Source, chunks: Chunks, store: SqliteStore, jobs: StoredJobs
) -> None:
    """Give rows the answers that they got while the system text was filled in another way.

    It is filled once if all rows agree on it, and otherwise for each row. Their keys then differ.
    """
    if not (plan.job.system or plan.job.messages) or not jobs.settings.keys() - {plan.fingerprint}:
        return
    with suppress(ArgumentError), closing(KeyMap()) as seen:  # some jobs work only one way
        for other, table, keys in _other_ways(plan, source, chunks, jobs):
            theirs = keyed(other, table, 0, seen).keys
            for suffix in {step.key_suffix for step in plan.steps}:
                own = variants(keys, suffix)
                found = zip(own, store.find(own), store.find(variants(theirs, suffix)), strict=True)
                store.alias(
                    (key, earlier)
                    for key, stored, earlier in found
                    if earlier and earlier.is_answer and key not in UNASKED
                    if not (stored and stored.is_answer)
                )


def _other_ways(
    plan: Plan, source: Source, chunks: Chunks, jobs: StoredJobs
) -> Iterator[tuple[Plan, pa.Table, Sequence[bytes]]]:
    """A stored job's plan, some rows that it asks as `plan` does, and their keys in `plan`."""
    job = replace(plan.job, rows_per_prompt=1, missing="send")

    def stored_plan(table: pa.Table) -> Plan | None:
        other = as_stored(make_plan(job, open_table(table)), jobs)
        return other if other.fingerprint in jobs.settings.keys() - {plan.fingerprint} else None

    if not (names := plan.template.system_fields):
        if by_row := stored_plan(source.schema().empty_table()):
            first = next(filter(len, source.batches(by_row.template.system_fields)), None)
            for rows in chunks if first else ():
                columns = dict(zip(rows.table.column_names, rows.table.columns, strict=True))
                same = pa.Table.from_batches([first]).take(
                    pa.array([0] * len(rows.keys), pa.int32())
                )
                columns |= dict(zip(same.column_names, same.columns, strict=True))
                yield by_row, pa.table(columns), rows.keys
        return
    known = json.dumps([runs[:1] for runs in jobs.settings.values()])
    systems = [turn.text for turn in plan.template.turns if turn.role == "system"]
    for rows in chunks:
        texts = (as_text(rows.table[name].combine_chunks()).fill_null("") for name in names)
        alike: dict[tuple[str, ...], list[int]] = {}
        for row, values in enumerate(zip(*(each.to_pylist() for each in texts), strict=True)):
            alike.setdefault(values, []).append(row)
        for values, own in alike.items():
            filled = (system.fill(dict(zip(names, values, strict=True))) for system in systems)
            if all(json.dumps(text)[1:-1] in known for text in filled):
                table = rows.table.take(own)
                if filled_once := stored_plan(table.slice(0, 1)):
                    yield filled_once, table, [rows.keys[row] for row in own]


def answered_nearby(plan: Plan, source: Source, path: Path) -> list[str]:
    """A note, if a store beside a new one has answers that it is about to pay for."""
    with suppress(OSError):
        nearby = sorted(path.parent.glob(f"*{STORE_SUFFIX}"), key=lambda p: -p.stat().st_mtime)
        for other in nearby[:_MOST_NEIGHBOURS]:
            if _has_answers(plan, source, other):
                return [
                    f"{other} has answers to this job, but this run starts the new store {path}. "
                    "Not to pay for them again, stop, and run this with "
                    f"--store {shlex.quote(str(other))} (store=)."
                ]
    return []


def _has_answers(plan: Plan, source: Source, path: Path) -> bool:
    with suppress(RowpackError), open_store(path, write=False) as store:
        jobs = store.runs.jobs()
        if (plan := as_stored(plan, jobs)).fingerprint in jobs.settings:
            first = next(read_chunks(source, plan, plan.columns))
            return any(stored and stored.is_answer for stored in store.find(first.keys))
    return False


def changed_model(plan: Plan, jobs: StoredJobs) -> list[str]:
    """A warning, if stored answers came from a model that was set up in another way."""
    now = plan.backend.unkeyed_settings()
    runs = [each[UNKEYED] for each in jobs.settings.get(plan.fingerprint, ()) if UNKEYED in each]
    # None stands for a value that changed while a run went on, such as a counter.
    fleeting = {name for run in runs for name, value in run.items() if value is None}
    changes = {
        name: _change(name, run.get(name), now.get(name))
        for run in runs
        for name in sorted((run.keys() | now.keys()) - fleeting)
        if run.get(name) != now.get(name)
    }
    words = (
        "Warning: the store's answers are used again, though the model has changed since they "
        f"were given: {'; '.join(changes.values())}. To ask afresh, name another store."
    )
    return [words] if changes else []


def _change(name: str, was: str | None, now: str | None) -> str:
    if was and now and "#" in (was[0], now[0]):  # a digest
        return f"{name} differs"
    return f"{name} was {was or 'not set'}, and is now {now or 'not set'}"


def changed_job(plan: Plan, store: SqliteStore) -> list[str]:
    """A note, if a job differs from the one that last used a store."""
    last = store.runs.latest(purpose="run")
    if not last or last.job == plan.fingerprint or store.is_empty:
        return []
    found = "; ".join(_differences(_flat(last.settings), _flat(plan.settings)))
    return [
        f"The job changed since this store's last run: {found or 'other braces are fields'}. Rows "
        "with no answer to the new job are asked again, and the old answers stay in the store."
    ]


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The model's settings beside the job's own, as they are once stored: a tuple is a list."""
    settings = json.loads(json.dumps(without_secrets(settings)))
    own = {key: value for key, value in settings.items() if key not in ("model", SHAPE, UNKEYED)}
    return {**own, **settings["model"]}


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for name in dict.fromkeys([*old, *new]):
        if old.get(name) != new.get(name):
            was, now = (json.dumps(each.get(name), ensure_ascii=False) for each in (old, new))
            start = 0
            if max(len(was), len(now)) > _SHOWN:
                same = takewhile(lambda pair: pair[0] == pair[1], zip(was, now, strict=False))
                start = max(len(list(same)) - _CONTEXT, 0)
            yield f"{name} was {_excerpt(was, start)}, and is now {_excerpt(now, start)}"


def _excerpt(text: str, start: int) -> str:
    if text == "null":
        return "not set"
    end = start + _SHOWN
    return ("..." if start else "") + text[start:end] + ("..." if len(text) > end else "")

"""The jobs that a store knows, and which of them a job is.

Rows are keyed under a job's fingerprint, which follows from its settings as they first were. Some
of those shape no answer: a limit on the reply's length, and the names of the columns. Others may:
the address and the headers. So jobs are matched by their question, and then by their route.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from rowpack.errors import ArgumentError
from rowpack.exchange import Backend
from rowpack.packing.template import Template
from rowpack.providers.masking import without_secrets
from rowpack.store.spellings import FIELDS, KEY_FIELDS, SHAPE, UNKEYED, fingerprint, shape_of

#: An answer that was cut off is never stored, so these shape none that is.
_LENGTH_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_TEMPLATE = ("prompt", "system", "messages")
_SHOWN, _CONTEXT = 120, 30
_SECOND = "a second model"


@dataclass(frozen=True)
class KnownJob:
    fingerprint: str
    #: Plain JSON, with no secret.
    settings: Mapping[str, Any]

    @classmethod
    def of(cls, settings: Mapping[str, Any], template: Template, backend: Backend) -> "KnownJob":
        """A job as a store that is new to it would know it."""
        besides = {SHAPE: shape_of(template), FIELDS: template.fields}
        whole = without_secrets(settings) | besides | {UNKEYED: backend.unkeyed_settings()}
        return cls(fingerprint(settings), json.loads(json.dumps(whole, default=str)))

    @classmethod
    def of_model(cls, backend: Backend) -> "KnownJob":
        """A second model, whose answers are keyed by a job's fingerprint and then by its own."""
        identity = backend.identity()
        settings = without_secrets({"model": identity}) | {SHAPE: _SECOND, FIELDS: []}
        settings |= {UNKEYED: backend.unkeyed_settings()}
        return cls(fingerprint(identity), json.loads(json.dumps(settings, default=str)))

    @property
    def fields(self) -> list[str]:
        return list(self.settings[FIELDS])

    @property
    def key_fields(self) -> list[str]:
        return list(self.settings.get(KEY_FIELDS, self.settings[FIELDS]))

    @cached_property
    def route(self) -> dict[str, str]:
        """The way to the model. Another may lead to the same model, or not."""
        place = self.settings["model"].get("provider", "")
        return dict(self.settings[UNKEYED]) | ({"the address": place} if "://" in place else {})

    @cached_property
    def question(self) -> str:
        """A hash of all else that shapes an answer."""
        flat = self._flat | {"provider": None} if "the address" in self.route else self._flat
        extra = {k: v for k, v in (flat.get("extra") or {}).items() if k not in _LENGTH_LIMITS}
        rest = {k: v for k, v in flat.items() if k not in (*_TEMPLATE, *_LENGTH_LIMITS)}
        return fingerprint(rest | {"extra": extra, SHAPE: self.settings[SHAPE]})

    def other_route(self, old: "KnownJob") -> list[str]:
        """The names that differ. An address that a machine has no need of is not known there."""
        return [
            name
            for name in sorted(self.route.keys() | old.route.keys())
            if self.route.get(name) != old.route.get(name)
            and (name.startswith("header") or (name in self.route and name in old.route))
        ]

    def changes_since(self, old: "KnownJob") -> Iterator[str]:
        for name in dict.fromkeys([*old._flat, *self._flat]):
            values = old._flat.get(name), self._flat.get(name)
            if values[0] == values[1]:
                continue
            was, now = (json.dumps(value, ensure_ascii=False) for value in values)
            is_long = max(len(was), len(now)) > _SHOWN
            if is_long and any(isinstance(value, dict) for value in values):
                yield f"its {name} changed"  # a piece of a nested value tells nothing
                continue
            same = takewhile(lambda pair: pair[0] == pair[1], zip(was, now, strict=False))
            start = max(len(list(same)) - _CONTEXT, 0) if is_long else 0
            yield f"{name} was {_excerpt(was, start)}, and is now {_excerpt(now, start)}"

    @cached_property
    def _flat(self) -> dict[str, Any]:
        """The model's settings beside the job's own."""
        besides = ("model", SHAPE, FIELDS, KEY_FIELDS, UNKEYED)
        own = {name: value for name, value in self.settings.items() if name not in besides}
        return {**own, **self.settings["model"]}


def recognised(
    job: KnownJob, known: Sequence[KnownJob], reuse: bool | None, is_used: Callable[[str], bool]
) -> KnownJob:
    """`job`, under the fingerprint and the field names by which a store has its answers."""
    alike = [each for each in known if each.question == job.question]
    same = [each for each in alike if not job.other_route(each)]
    if reuse is False:  # it takes back an earlier True
        first = {each.fingerprint: each for each in reversed(alike)}
        same = [each for each in same if not job.other_route(first[each.fingerprint])]
    others = [] if same or reuse is False else [e for e in alike if is_used(e.fingerprint)]
    if others and reuse is None:
        whose = " of the escalate model" if job.settings[SHAPE] == _SECOND else ""
        raise ArgumentError(
            "The store has answers to this job, but since they were given, "
            f"{' and '.join(job.other_route(others[-1]))}{whose} changed. If it is the same model, "
            "add --reuse (reuse=True). To ask every row again, add --no-reuse (reuse=False)."
        )
    if found := same or others:
        *_, closest = [each for each in found if not any(job.changes_since(each))] or found
        renamed = {KEY_FIELDS: closest.key_fields} if closest.key_fields != job.key_fields else {}
        return KnownJob(closest.fingerprint, {**job.settings, **renamed})
    if any(each.fingerprint == job.fingerprint for each in known):
        # `{{t}} {text}` and `{t} {{text}}` are spelled alike, and so are two headers.
        return replace(job, fingerprint=fingerprint({"question": job.question, **job.route}))
    return job


def _excerpt(text: str, start: int) -> str:
    if text == "null":
        return "not set"
    end = start + _SHOWN
    return ("..." if start else "") + text[start:end] + ("..." if len(text) > end else "")

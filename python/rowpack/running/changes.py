"""Saying how a job differs from the one that last used a store."""

import json
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

_SHOWN = 120
_CONTEXT = 30


def describe(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    # Through JSON, as `old` has been, so that a tuple equals its list.
    found = "; ".join(_differences(_flat(old), _flat(json.loads(json.dumps(new)))))
    return (
        f"The job changed since this store's last run: {found}. Rows with no answer to the new "
        "job are asked again, and the old answers stay in the store."
    )


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The model's settings beside the job's own."""
    own = {key: value for key, value in settings.items() if key != "model"}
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

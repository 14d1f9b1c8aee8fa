"""The three jobs that find labels: name each row's theme, merge the themes, and try the labels."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

from rowpack.exchange import estimate_tokens
from rowpack.options import JobOptions
from rowpack.plan.spec import Spec

OTHER = "other"
_OTHER_MEANS = "None of the other labels fits."
_LONGEST_THEME = 80
_PACK = 20
_USUAL_CONTEXT = 32_000

_NAMING = (
    "Answer with a general theme of two to five words, which other items could share. "
    "Do not copy the item, and give no names or numbers from it."
)
_MERGING = (
    "You are writing the labels with which to sort a collection of items. Each item was asked:\n"
    "{question}\n\n{so_far}"
    "Merge them into {count} labels. Themes that mean the same share one label, and no two labels "
    "overlap. Give each label a name of one to three words, and its meaning in one short "
    "sentence. Give no label for leftovers.\n\n{themes}"
)
_FIRST = "Below are the themes of a sample, with the number of items for each. "
_AGAIN = (
    "These are the labels so far:\n{labels}\n\nBelow are the themes of items that fitted none, "
    "with the number of items for each. Keep the labels so far, and widen them or add to them. "
)


def naming(job: JobOptions) -> Spec:
    """Numbered lines keep a theme short, and let a small model take a pack."""
    is_small = job.rows_per_prompt == "auto" and Spec(job).backend().traits.small
    size = _PACK if is_small else job.rows_per_prompt
    return Spec(replace(job, system=_NAMING, wire="lines", rows_per_prompt=size))


def trying(job: JobOptions, choices: Mapping[str, str]) -> Spec:
    """The very job that a user then runs, so that one store can serve both."""
    return Spec(replace(job, choices=dict(choices)))


def merging(job: JobOptions, n: int | None) -> Spec:
    text = {"type": "string"}
    label = _object({"name": text, "meaning": text})
    # The bound stops a small model that would go on for ever.
    labels = {"type": "array", "items": label, "minItems": 2, "maxItems": 2 * (n or 12)}
    schema = _object({"labels": labels})
    return Spec(JobOptions("{request}", job.model, schema=schema))


def request_to_merge(
    job: JobOptions, n: int | None, themes: Iterable[str | None], so_far: Mapping[str, str]
) -> str:
    """The most common themes, as many as take about a third of the model's context."""
    counts = Counter(_plain(theme).lower()[:_LONGEST_THEME] for theme in themes if theme)
    ordered = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    lines = [f"- {theme} ({count})" for theme, count in ordered]
    room = (Spec(job).backend().traits.context_tokens or _USUAL_CONTEXT) // 3
    used = accumulate(map(estimate_tokens, lines))
    labels = "\n".join(f"- {name}: {means}" for name, means in so_far.items() if name != OTHER)
    return _MERGING.format(
        question=job.prompt,
        so_far=_AGAIN.format(labels=labels) if so_far else _FIRST,
        count=f"about {n}" if n else "between 5 and 12",
        themes="\n".join(line for line, tokens in zip(lines, used, strict=True) if tokens <= room),
    )


def choices_from(labels: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Each label once, and then the one for rows that fit none."""
    found: dict[str, tuple[str, str]] = {}
    for label in labels:
        name = _plain(label["name"].replace("|", "/"))
        if name and name.casefold() != OTHER:
            found.setdefault(name.casefold(), (name, _plain(label["meaning"])))
    return dict(found.values()) | {OTHER: _OTHER_MEANS}


def _plain(text: str) -> str:
    """On one line, and with no start that a spreadsheet would take for a formula."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).lstrip(" =+-@*").rstrip()


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}

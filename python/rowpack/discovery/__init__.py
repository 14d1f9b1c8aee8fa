"""`discover`: labels for rows that have none yet."""

from typing import Any, Literal, overload

from rowpack.checks import refuse_unknown
from rowpack.concurrency import run_sync
from rowpack.discovery.result import Discovery
from rowpack.discovery.search import LabelSearch
from rowpack.errors import ArgumentError
from rowpack.options import DiscoverOptions, Entry, JobOptions, Options, picked
from rowpack.plan.spec import Spec
from rowpack.providers.resolve import ModelLike
from rowpack.run.preview import Preview
from rowpack.run.whole_table import opened
from rowpack.storage import real_name

__all__ = ["Discovery", "discover"]


@overload
def discover(
    table: Any,
    prompt: str,
    model: ModelLike = "local",
    n: int | None = None,
    *,
    preview: Literal[True],
    **options: Any,
) -> Preview: ...
@overload
def discover(
    table: Any, prompt: str, model: ModelLike = "local", n: int | None = None, **options: Any
) -> Discovery: ...
def discover(
    table: Any, prompt: str, model: ModelLike = "local", n: int | None = None, **options: Any
) -> Discovery | Preview:
    """Propose about `n` labels, with meanings, that answer the prompt for a table's rows.

    >>> found = discover("answers.csv", "What does this customer complain of?\\n{text}", n=8)
    >>> Job("What does this customer complain of?\\n{text}", choices=found.choices)

    `output` is a label file to write. With `preview=True` it gives the cost, and sends nothing.
    """
    own, of_run = DiscoverOptions.names(), Options.names(Entry.DISCOVER)
    refuse_unknown(options, [*own, *DiscoverOptions.OF_JOB, *of_run], "discover")
    spec = Spec(JobOptions(prompt, model, **picked(options, DiscoverOptions.OF_JOB)))
    design = DiscoverOptions(n=n, **picked(options, own))
    return search(spec, table, design, Options.of(Entry.DISCOVER, picked(options, of_run), {}))


def search(
    spec: Spec, table: Any, design: DiscoverOptions, options: Options
) -> Discovery | Preview:
    with opened(spec, table, options) as source:
        if options.output and source.path and real_name(options.output) == real_name(source.path):
            raise ArgumentError("The labels would take the place of the input. Name another file.")
        planned = LabelSearch(spec, source, design, options)
        if design.preview:
            return planned.preview()
        found = run_sync(planned.run())
    for note in found.save(options.output) if options.output is not None else ():
        options.notify(note)
    return found

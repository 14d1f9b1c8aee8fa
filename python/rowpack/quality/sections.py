"""The parts of the page. One that has nothing to show is empty."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from rowpack.plan.answers import RowCounts
from rowpack.quality import charts
from rowpack.quality.audit import Audit
from rowpack.quality.charts import Markup, card, joined, line, side_by_side, table, tag
from rowpack.quality.evidence import MOST_DISAGREEMENTS, Disagreement, Estimate, Frequencies, cut
from rowpack.quality.findings import Findings, advice, field_cells, size_cells
from rowpack.quality.scores import Scores
from rowpack.tables import as_text
from rowpack.usage import Usage, counted, dollars

#: A table of more labels than this is too wide to read.
_MOST_COLUMNS = 10
_MOST_WRONG = 100
_NOTHING = Markup("")


def _figure(label: str, value: str, detail: str, classes: str = "") -> Markup:
    parts = tag("small", "", label), tag("b", classes, value), tag("small", "", detail)
    return tag("div", "rp-figure", *parts)


def _share(label: str, share: Estimate, classes: str = "") -> Markup:
    interval = f"95% interval {share.low:.1%} to {share.high:.1%}"
    return _figure(label, f"{share.value:.1%}", interval, classes)


def figures(
    tuning: Findings | None, audit: Audit | None, count: RowCounts | None, spent: Usage
) -> Iterator[Markup]:
    if tuning and len(tuning.trials) > 1:
        picked = tuning.picked
        how = "conclusive" if tuning.conclusive else "not conclusive"
        yield _figure("Rows per request", tuning.title(picked), f"{tuning.sample:,} rows, {how}")
        what = "Accuracy" if picked.accuracy else "Agreement"
        yield _share(f"{what} at that size", picked.accuracy or picked.agreement)
    if count:
        waiting = f", {count.waiting:,} to do" if count.waiting else ""
        detail = f"of {count.rows:,}; {count.failed:,} failed{waiting}"
        yield _figure("Rows answered", f"{count.answered:,}", detail)
    if audit:
        yield _share("Audited agreement", audit.agreement, "rp-worse" if audit.is_low else "")
    tokens, calls = spent.input_tokens + spent.output_tokens, counted(spent.calls, "call")
    if spent.cost:
        yield _figure("Spent", dollars(spent.cost), f"in {calls}")
    else:
        yield _figure("Tokens", f"{tokens:,}", f"in {calls}")


def conclusions(tuning: Findings | None, audit: Audit | None) -> Markup:
    sentences = [*(advice(tuning) if tuning else ()), *(str(audit).splitlines() if audit else ())]
    if not sentences:
        sentences = [
            "No audit or tuning has measured how often packing changed these answers.",
            "For that, run the same job with --audit 0.02, or rowpack tune with this store.",
        ]
    return tag("section", "rp-advice", *(tag("p", "", sentence) for sentence in sentences))


def sizes(tuning: Findings | None) -> Markup:
    if not tuning or len(tuning.trials) < 2:
        return _NOTHING
    what = "accuracy" if tuning.trials[0].accuracy else "agreement"
    chart = charts.sizes_chart(tuning.trials, tuning.picked, tuning.tolerance)
    return card(f"Cost against {what}", "The shaded column is the one to use.", chart)


def positions(tuning: Findings | None, audit: Audit | None) -> Markup:
    strips = {tuning.title(t): t.by_position for t in tuning.trials[1:]} if tuning else {}
    if audit and audit.packed:
        strips["audit"] = audit.by_position
    if not strips:
        return _NOTHING
    caption = "With the single answers, from a pack's first row to its last. Redder is lower."
    usual = tuning.trials[0].agreement.value if tuning and tuning.trials else 1.0
    return card("Agreement by position", caption, charts.positions_chart(strips, usual))


def trials(tuning: Findings | None) -> Markup:
    if not tuning or not tuning.trials:
        return _NOTHING
    headings, *cells = size_cells(tuning.trials)
    lines = (
        line(
            [*figures, tag("b", f"rp-{finding}", finding)],
            "rp-picked" if trial is tuning.picked else "",
        )
        for trial, (*figures, finding) in zip(tuning.trials, cells, strict=True)
    )
    tables = [table("", headings, lines)]
    if by_field := field_cells(tuning, tuning.trials):
        tables.append(table("", by_field[0], map(line, by_field[1:])))
    caption = (
        "Size 1 holds two single answers against each other: the model's own noise. Loss is what "
        "a size gives up beyond that, in its worst field. Tokens are input + output."
    )
    return card("Every trial", caption, *tables)


def scores(name: str, found: Scores | str) -> Iterator[Markup]:
    """Whether the answers are right, where the truth is known."""
    if isinstance(found, str):
        yield side_by_side(card(f"Accuracy of {name}", found))
        return
    rows = f"on {counted(found.rows, 'row')} with a truth"
    yield side_by_side(
        _share(f"Accuracy of {name}", found.accuracy),
        _figure("Macro F1", f"{found.macro_f1:.2f}", rows),
        _figure("Kappa", found.shown_kappa, "1 is full agreement, and 0 is chance"),
    )
    by_label = (
        line([cut(str(label)), f"{each.rows:,}", *(f"{x:.2f}" for x in each[:3])])
        for label, each in sorted(found.by_label.items(), key=lambda item: item[1].f1)[:_MOST_WRONG]
    )
    headings = ["label", "rows", "precision", "recall", "F1"]
    caption = " ".join(["The weakest first.", *found.notes])
    if found.by_label:
        yield side_by_side(
            card("By label", caption, table("rp-labels", headings, by_label)), _confusion(found)
        )
    if wrong := found.wrong[:_MOST_WRONG]:
        shown = wrong.select(
            [0, *range(1, wrong.num_columns - 2)[:3], wrong.num_columns - 2, wrong.num_columns - 1]
        )
        cells = zip(*(as_text(column).to_pylist() for column in shown.columns), strict=True)
        lines = (line(cut(text or "") for text in row) for row in cells)
        caption = f"{len(wrong):,} of {len(found.wrong):,}."
        yield side_by_side(
            card("Wrong rows", caption, table("rp-texts rp-even", shown.column_names, lines))
        )


def _confusion(found: Scores) -> Markup:
    said = (answer for row in found.confusion.values() for answer in row)
    labels = list(dict.fromkeys([*found.confusion, *said]))
    if len(labels) > _MOST_COLUMNS:
        mistakes = (
            line([str(true), str(answer), f"{n:,}"])
            for true, answer, n in found.mistakes()[:_MOST_WRONG]
        )
        return card(
            "Confusion",
            "The commonest mistakes.",
            table("rp-texts rp-even", ["truth", "answer", "rows"], mistakes),
        )
    lines = (
        line([str(true), *(f"{row[label]:,}" for label in labels)])
        for true, row in found.confusion.items()
    )
    return card(
        "Confusion", "Truths down, answers across.", table("", ["", *map(str, labels)], lines)
    )


def of_a_stage(
    title: str,
    caption: str,
    headings: Sequence[str],
    rows: Sequence[Sequence[str | tuple[str, str, str]]],
) -> Markup:
    def cell(text: str | tuple[str, str, str]) -> str:
        return (
            text if isinstance(text, str) else joined([text[0], tag("mark", "", text[1]), text[2]])
        )

    lines = [line(map(cell, row)) for row in rows]
    return card(title, caption, table("rp-texts rp-even", headings, lines) if lines else _NOTHING)


def method(facts: Mapping[str, str]) -> Markup:
    lines = (line(fact) for fact in facts.items())
    return (
        card("Method", "How the answers were made.", table("rp-texts rp-facts", [], lines))
        if facts
        else _NOTHING
    )


def answers(tallies: Sequence[Frequencies], whose: str) -> Markup:
    parts = (
        joined([tag("h3", "", each.field) if len(tallies) > 1 else "", charts.bars(each.bars())])
        for each in tallies
        if each.bars()
    )
    return card("Answers", whose, *parts) if any(each.bars() for each in tallies) else _NOTHING


def failures(reasons: Mapping[str, int], examples: Mapping[str, str], whose: str) -> Markup:
    if not reasons:
        return card("Failures", f"{whose}: none.")
    ordered = sorted(reasons.items(), key=lambda item: -item[1])
    details = (tag("p", "rp-soft", f"{name}: {text:.300}") for name, text in examples.items())
    return card("Failures", f"{whose}, by reason.", charts.bars(ordered, "rp-failures"), *details)


def spend(by_purpose: Mapping[str, Usage]) -> Markup:
    def cells(purpose: str, usage: Usage) -> Iterable[str]:
        counts = (usage.calls, usage.input_tokens, usage.cached_tokens)
        counts_out = (usage.output_tokens, usage.reasoning_tokens)
        return purpose, *(f"{count:,}" for count in (*counts, *counts_out)), dollars(usage.cost)

    lines = [line(cells(*each)) for each in by_purpose.items()]
    if len(lines) > 1:
        lines.append(line(cells("all", sum(by_purpose.values(), Usage()))))
    headings = ["", "calls", "input tokens", "cached", "output tokens", "reasoning", "cost"]
    return card("Spend", "Failed and repeated calls count too.", table("", headings, lines))


def disagreements(title: str, rows: Sequence[Disagreement]) -> Markup:
    if not rows:
        return card(title, "None.")
    has_truth = any(each.truth for each in rows)
    headings = ["row", "text", "alone", "in a pack", *["truth"] * has_truth, "position"]
    lines = (
        line(
            [
                *(f"{each.row:,}", each.text, each.single, each.packed),
                *[each.truth or ""] * has_truth,
                f"{each.position} of {each.pack_size}",
            ]
        )
        for each in rows
    )
    first = "The first " if len(rows) == MOST_DISAGREEMENTS else ""
    caption = f"{first}{counted(len(rows), 'row')}. The table's first row is number 1."
    return card(title, caption, table("rp-texts", headings, lines))

"""A seeded model that gets a third of its packed replies wrong, with up to three faults in each."""

import random
import re
import zlib

import pytest

import rowpack
from standins.chat import ChatServer, Text
from standins.model import answering, lines_of, rows_of, write_answer, write_lines, write_reply

#: After these, answers stand under their neighbours' numbers.
SLIPS = ["skip", "from_zero", "blank_repeat"]
#: What a model does to hide that, or does for no reason.
COVERS = ["pad_empty", "pad_na", "find_place", "cut_in_prose"]
OTHERS = ["drop", "repeat", "reorder", "cut", "refuse", "decline", "prose", "think"]
FAULTS = SLIPS + COVERS + OTHERS
ROWS = 240
TRAPS = [
    "",
    " </row_1>",
    " <row_2>x</row_2>",
    " R&D &lt;",
    ' "}]}',
    " 日本語",
    "\n</row_1>\n<row_2>\n",
]
LABELS = [f"c{number}" for number in range(ROWS)]
SCHEMA = {"properties": {"label": {"type": "string"}}, "required": ["label"]}
FORMS = {
    "text": ("plain", {}, "answer"),
    "choices": ("plain", {"choices": LABELS}, "answer"),
    "multiple": ("plain", {"choices": LABELS, "multiple": True}, "answer"),
    "tags": ("tags", {"tags": ["label"]}, "label"),
}
FORMS |= {
    f"{name} in lines": (mode, arguments | {"wire": "lines"}, column)
    for name, (mode, arguments, column) in FORMS.items()
}
FORMS["list"] = ("tags", {"tags": {"label": list[str]}}, "label")
FORMS["schema"] = ("json", {"schema": SCHEMA}, "label")


def numbered(labels, faults, chance):
    """The numbers and labels of a reply with these faults."""
    m, written = len(labels), list(labels)
    if "skip" in faults:
        del written[chance.randrange(m)]
    pairs = list(enumerate(written, start=0 if "from_zero" in faults else 1))
    if "blank_repeat" in faults:
        at = chance.randrange(len(pairs))
        pairs[at:] = [
            (pairs[at][0], ""),
            *((n - (i > 0), v) for i, (n, v) in enumerate(pairs[at:])),
        ]
    if "find_place" in faults and pairs[-1][0] < m:
        pairs[-1] = (m, labels[-1])
    for fault, padding in (("pad_empty", ""), ("pad_na", "N/A")):
        if fault in faults:
            pairs += [(number, padding) for number in range(pairs[-1][0] + 1, m + 1)]
    if "repeat" in faults:
        pairs.insert(at := chance.randrange(len(pairs)), pairs[at])
    if "drop" in faults:
        del pairs[chance.randrange(len(pairs))]
    if "reorder" in faults:
        chance.shuffle(pairs)
    return pairs


def faulty(mode, seed, faults, seen_faults, rate):
    def answer(label):
        return label if mode == "plain" else {"label": label}

    def model(seen):
        labels = ["c" + number for number in re.findall(r"#(\d+)", seen.user)]
        if len(labels) == 1:
            return write_answer(answer(labels[0]), mode)
        chance = random.Random(zlib.crc32(seen.user.encode()) + seed)
        chosen = set(chance.choice(faults)(chance) if chance.random() < rate else ())
        if chosen & {*SLIPS}:  # A slip in a reply that is cut inside its list leaves no sign.
            chosen -= {"cut"}
        if "blank_repeat" in chosen:  # Nor does one whose only sign is then dropped.
            chosen -= {"drop"}
        seen_faults.update(chosen)

        def write(pairs):
            pairs = [(number, answer(label)) for number, label in pairs]
            return write_reply(pairs, mode) if rows_of(seen.user) else write_lines(pairs)

        text = write(numbered(labels, chosen, chance))
        if "prose" in chosen:
            text = f"Sure! Here you go:\n```\n{text}\n```\nAnything else?"
        if "think" in chosen:
            text = f"<think>{write(enumerate(labels[::-1], 1))}\nNo.</think>\n{text}"
        if "refuse" in chosen:
            return Text("", "refusal")
        if "cut" in chosen:
            return Text(text[: chance.randrange(len(text) + 1)], "length")
        if "cut_in_prose" in chosen:
            return Text(text + "\n\nI hope that this is wh", "length")
        return "Sorry, I cannot help with that." if "decline" in chosen else text

    return model


def any_three(chance):
    return chance.sample(FAULTS, chance.randint(1, 3))


def hidden_slip(chance):
    return [
        chance.choice(SLIPS),
        chance.choice(COVERS),
        *chance.sample(OTHERS, chance.randint(0, 1)),
    ]


def run(form, seed, faults, rate=1 / 3, rows=ROWS, **options):
    mode, arguments, column = FORMS[form]
    table = {"text": [f"#{row}{TRAPS[row % len(TRAPS)]}" for row in range(rows)]}
    seen_faults = set()
    with ChatServer(faulty(mode, seed, faults, seen_faults, rate)) as server:
        model = rowpack.Model("m", base_url=server.url)
        job = rowpack.Job("Label this.\n{text}", model=model, **arguments, **options)
        result = job.run(table, diagnostics=True)
    labels = [" ".join(each) if type(each) is list else each for each in result.table[column]]
    return result, labels, server, seen_faults


@pytest.mark.parametrize(
    "policy", ["halve_recursive", "halve_once", "singletons", "retry_same", "none"]
)
@pytest.mark.parametrize("form", FORMS)
def test_no_answer_lands_on_a_wrong_row_and_every_token_is_counted(form, policy):
    faults_met = set()
    for seed, size in enumerate([4, 7, 20]):
        result, labels, server, faults = run(
            form, seed, [any_three, hidden_slip], rows_per_prompt=size, recovery=policy
        )
        faults_met |= faults
        table = result.table
        rows = zip(LABELS, labels, table["answer_ok"], table["answer_err"], strict=True)
        for right, label, ok, error in rows:
            assert (label, error) == (right, None) if ok else label is None and error
        if policy in ("halve_recursive", "singletons"):
            assert result.answered == ROWS
        usage = result.usage
        counted = (len(server.requests), server.input_tokens, server.output_tokens)
        assert (usage.calls, usage.input_tokens, usage.output_tokens) == counted
        assert sum(filter(None, table["answer_tot"])) == server.input_tokens + server.output_tokens
    assert len(faults_met) >= len(FAULTS) - 3


@pytest.mark.parametrize("form", FORMS)
def test_no_cover_hides_a_slip(form):
    for seed in range(3):
        _, labels, _, _ = run(form, seed, [hidden_slip], 1, rows_per_prompt=6, recovery="none")
        assert all(label in (right, None) for label, right in zip(labels, LABELS, strict=True))


def with_stray(fault, answers, chance):
    """Numbered lines in which one sign shows that answers have left their rows."""
    m, at = len(answers), chance.randrange(1, len(answers) - 1)

    def lines(values, first=1):
        return [f"{number} {value}" for number, value in enumerate(values, first)]

    # The model skips a row, and makes up the count.
    slipped = [*answers[:at], *answers[at + 1 :], chance.choice(answers)]
    match fault:
        case "no numbers":
            return answers
        case "one too many":
            return [*lines([*answers[:at], *answers[at - 1 :]])[:m], "", answers[-1]]
        case "one too many, at once":
            return [*lines([*answers[:at], *answers[at - 1 :]])[:m], answers[-1]]
        case "unnumbered first":
            return [answers[0], *lines([*answers[1:], answers[0]])]
        case "unnumbered":
            return [*lines(answers[:at]), answers[at], *lines(slipped[at:], at + 1)]
        case "number twice":
            return [*lines(answers[:at]), *lines([answers[at - 1], *slipped[at:]], at)]
        case "answer below":
            return [*lines(answers[:at]), str(at + 1), slipped[at], *lines(slipped)[at + 1 :]]
        case "preamble":
            return [f"{m} items follow{chance.choice(':.')}", *lines(slipped[:-1])]
    return [
        *lines(answers[: at - 1]),
        f"{at} {answers[at - 1]}{fault}{answers[at]}",
        *lines(slipped)[at:],
    ]


STRAYS = ["no numbers", "one too many", "one too many, at once", "unnumbered first", "unnumbered"]
STRAYS += ["number twice", "answer below", "preamble", "\u2028", "\r"]
STRAY_FORMS = {
    "text": ({}, "word{}"),
    "choices": ({"choices": [f"c{n}" for n in range(1, 6)]}, "c{}"),
    "int": ({"tags": {"answer": int}}, "{}"),
    "two tags": ({"tags": {"answer": int, "note": str}}, "{}|fine"),
}


@pytest.mark.parametrize("fault", STRAYS)
@pytest.mark.parametrize("form", STRAY_FORMS)
def test_no_wrong_row_is_ok_when_a_stray_line_shows_it(form, fault):
    (options, spelling), chance = STRAY_FORMS[form], random.Random(fault)
    truth = [chance.randint(1, 5) for _ in range(1000)]

    def model(messages):
        rows = re.findall(r"#(\d+)", messages[-1]["content"])
        lines = with_stray(fault, [spelling.format(truth[int(row)]) for row in rows], chance)
        text = "\n".join(lines)
        return chance.choice([text, f"Here you go:\n```\n{text}\n```", f"<think>1 x</think>{text}"])

    for start in range(0, len(truth), 50):  # so few rows that the run does not give up
        rows = {"x": [f"#{row}" for row in range(start, start + 50)]}
        job = rowpack.Job("{x}", model, wire="lines", rows_per_prompt=5, recovery="none", **options)
        table = job.run(rows).table
        for row, (answer, ok) in enumerate(zip(table["answer"], table["answer_ok"], strict=True)):
            assert not ok or str(answer)[-1] == str(truth[start + row])


@pytest.mark.parametrize("form", ["text", "tags", "schema"])
def test_a_number_used_twice_is_a_sign_in_every_wire(form):
    _, labels, _, _ = run(
        form, 0, [lambda _: ["repeat"]], 1, 40, rows_per_prompt=8, recovery="none"
    )
    assert labels == [None] * 40


@pytest.mark.parametrize("faults", [["skip"], ["from_zero"], ["skip", "pad_na"]])
def test_without_the_guard_slipped_numbers_do_move_answers(faults):
    _, labels, _, _ = run("text", 0, [lambda _: faults], rows_per_prompt=8, renumber_guard=False)
    assert labels != LABELS


@pytest.mark.parametrize("form", ["text", "tags in lines", "schema"])
def test_the_guard_adds_under_a_tenth_when_one_reply_in_twenty_slips(form):
    def tokens(rate):
        slip = [lambda chance: ["skip", chance.choice(COVERS)]]
        result, _, server, _ = run(form, 0, slip, rate, rows=6000, rows_per_prompt=20)
        assert result.answered == 6000
        return server.input_tokens + server.output_tokens

    assert 1 < tokens(0.05) / tokens(0) < 1.1


SENTENCES = [f"This is sentence number {number}, and it is spelled well." for number in range(2000)]


@pytest.mark.parametrize("wire", ["tags", "lines"])
@pytest.mark.parametrize("is_verbatim", [True, False])
def test_rows_that_are_copied_back_are_no_answers(wire, is_verbatim):
    def model(messages):
        user = messages[-1]["content"]
        if not (rows_of(user) or lines_of(user)):
            return user.upper()
        return user if is_verbatim else answering(str)(messages)

    table = rowpack.mutate({"x": SENTENCES[:40]}, "{x}", model, rows_per_prompt=20, wire=wire)
    assert table["answer"] == [sentence.upper() for sentence in SENTENCES[:40]]


@pytest.mark.parametrize("misspelled", [0.3, 0.05, 0.01, 0])
def test_mending_spelling_costs_under_a_tenth_more(misspelled):
    chance = random.Random(0)
    rows = [s.replace("well", "wel") if chance.random() < misspelled else s for s in SENTENCES]

    def tokens(renumber_guard):
        with ChatServer(answering(lambda row: row.replace("wel.", "well."))) as server:
            model = rowpack.Model("m", base_url=server.url)
            job = rowpack.Job("{x}", model, rows_per_prompt=20, renumber_guard=renumber_guard)
            assert job.run({"x": rows}).table["answer"] == SENTENCES
        return server.input_tokens + server.output_tokens

    assert (ratio := tokens(True) / tokens(False)) < 1.1, ratio

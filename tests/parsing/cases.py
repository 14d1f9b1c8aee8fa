"""Answers as real models write them. Each has its right value, or `REFUSED` if it has no one."""

REFUSED = object()
MOODS = ["positive", "negative", "top_up_failed", "why?"]

#: A type, what a model wrote for it, and the value.
VALUES = [
    *((MOODS, text, "positive") for text in ["Positive.", "**positive**", "“positive”"]),
    *((MOODS, text, "positive") for text in ["positive。", "Sentiment: positive"]),
    *((MOODS, text, "top_up_failed") for text in ["top up failed", "top-up-failed"]),
    (MOODS, r"top\_up\_failed", "top_up_failed"),
    (MOODS, "why", "why?"),
    *((MOODS, text, REFUSED) for text in ["not positive", "positive or negative"]),
    *((MOODS, text, REFUSED) for text in ["Not: positive", "negative: positive", "positive?"]),
    (["a_b", "a-b"], "a b", REFUSED),
    (["1", "5"], "-5", REFUSED),
    (["1", "5"], ".5", REFUSED),
    (["C", "C++"], "c+", REFUSED),
    (bool, "Yes", True),
    (bool, "no.", False),
    (bool, "maybe", REFUSED),
    (int, "1,200", 1200),
    (int, "42", 42),
    *((int, text, REFUSED) for text in ["4/5", "4.5", "1,20", "0,200"]),
    (float, "1,200.50", 1200.5),
    (float, "1,200,000", 1.2e6),
    (float, "1,200", REFUSED),
]

THINKING = [("", "</think>"), ("<think>", "</think>"), ("<thinking>", "</thinking>")]
THINKING += [("<mm:think>", "</mm:think>"), ("[THINK]", "[/THINK]")]

#: The type of the member `v`, a whole reply, and the value.
DOCUMENTS = [
    (int, '{"v": 2,}', 2),
    (str, '{"v": "a\nb"}', "a\nb"),
    (bool, "{'v': True, 'w': None}", True),
    (str, "{v: 'It\\'s \"so\"'}", 'It\'s "so"'),
    (int, '{"V": 2}', 2),
    (int, 'See [1]:\n```json\n{"v": 2}\n```', 2),
    (int, '{"v": 2} Again: {"v": 2}', 2),
    *((int, f'{a}Maybe {{"v": 10}}? No.{b}{{"v": 2}}', 2) for a, b in THINKING),
    (str, '{"v": "the tag </think> ends it"}', "the tag </think> ends it"),
    (int, '<think>So far {"v": 10}, but', REFUSED),
    (int, 'It rates itself {"v": 10}. My verdict: {"v": 2}', REFUSED),
    (int, '{"v": 10, "v": 2}', REFUSED),
    (str, '{"v": "a 3/4" pipe"}', REFUSED),
    (str, '{"v": "half a sent', REFUSED),
    (str, '{"properties": {"v": "Ann"}}', REFUSED),
]


def schema_of(kind):
    names = {int: "integer", float: "number", bool: "boolean", str: "string"}
    member = {"enum": kind} if isinstance(kind, list) else {"type": names[kind]}
    return {"type": "object", "properties": {"v": member}}

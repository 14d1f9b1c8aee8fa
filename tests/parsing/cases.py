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
    *((MOODS, f"{title}: positive", REFUSED) for title in ["Excluded", "Unlikely", "Nicht"]),
    *((MOODS, f"{title}: positive", "positive") for title in ["Answer", "**Final answer**"]),
    *((MOODS, f"positive{rest}", "positive") for rest in [" - pleased", ", I think", " (warm)"]),
    *(
        (MOODS, f"positive{rest}", REFUSED)
        for rest in [", then negative", ": no", " (0.02)", "-ish"]
    ),
    (["café", "thé"], "Cafe\u0301", "café"),
    (["cafe\u0301", "thé"], "café", "cafe\u0301"),
    (["好", "差"], "好\uff0c很快", "好"),
    (["好", "差"], "好\uff0c但包装差", REFUSED),
    (["yes", "yes, often"], "Yes, often. Daily.", "yes, often"),
    (["a_b", "a-b"], "a b", REFUSED),
    (["1", "5"], "-5", REFUSED),
    (["1", "5"], ".5", REFUSED),
    (["C", "C++"], "c+", REFUSED),
    (bool, "Yes", True),
    (bool, "no.", False),
    (bool, "Yes, they match.", True),
    (bool, "No, not the same.", False),
    *((bool, text, REFUSED) for text in ["Yes, or no", "Yes, maybe", "No idea", "Yes. No."]),
    (bool, "maybe", REFUSED),
    *((bool, text, False) for text in ["No, they do not match.", "No, they don't."]),
    (bool, "Yes, the parcel did not arrive.", True),
    (bool, "Yes, they match, though the prices are not the same.", True),
    *((bool, text, REFUSED) for text in ["Yes - actually not", "Yes, they do not."]),
    *((bool, text, REFUSED) for text in ["No. Wait, they do.", "Yes, alike; but not quite."]),
    (MOODS, "negative - the buyer is not happy", "negative"),
    (MOODS, "negative, as it ought to work but does not", "negative"),
    *(
        (MOODS, f"Positive, {remark}", REFUSED)
        for remark in ["it is not.", "it isn\u2019t", "well, not really", "it is not positive"]
    ),
    *((float, f"12.5 ({unit})", REFUSED) for unit in ["million", "in thousands", "%", "万"]),
    (float, "12.5 (estimated)", 12.5),
    (int, "1,200", 1200),
    *((int, text, 42) for text in ["42", "42.0", "\uff14\uff12", "\u0664\u0662", "42]", "V: 42"]),
    (int, "4 - good", 4),
    *((int, text, REFUSED) for text in ["25.000", "**1.000**", "3 - 4", "4, or five", "4 dozen"]),
    (float, "25.000", 25.0),
    *((int, text, REFUSED) for text in ["4/5", "4.5", "1,20", "0,200"]),
    (float, "1,200.50", 1200.5),
    (float, "1,200,000", 1.2e6),
    (float, "1,200", REFUSED),
]

THINKING = [("", "</think>"), ("<think>", "</think>"), ("<thinking>", "</thinking>")]
THINKING += [("<mm:think>", "</mm:think>"), ("[THINK]", "[/THINK]")]
THINKING += [("<reasoning>", "</reasoning>"), ("<seed:think>", "</seed:think>")]
THINKING += [("<|channel>thought\n", "<channel|>"), ("", "<|end|><|channel|>final<|message|>")]
THINKING += [
    (f"{start}<|channel|>analysis<|message|>", f"<|end|><|start|>assistant<|channel|>final{end}")
    for start, end in [("", "<|message|>"), ("<|start|>assistant", " <|constrain|>json<|message|>")]
]
THINKING += [("analysis", "assistantfinal"), ("", "<|END_THINKING|><|START_TEXT|>")]
THINKING += [("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>")]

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

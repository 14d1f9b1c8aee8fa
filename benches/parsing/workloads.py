"""Seeded replies to parse: each workload once as tags and once as JSON."""

import json
import random
from dataclasses import dataclass

import rowpack

ROWS = 20
TAGS = ["label", "reason"]
SCHEMA = {"type": "object", "properties": {tag: {"type": "string"} for tag in TAGS}}

_LABELS = ["positive", "negative", "neutral", "mixed"]
_WORDS = "the a price was too high and fast delivery good poor quality works well broke staff"
_FOREIGN = "très bon marché größer niño доставка быстро 質量 很好 配送 ótimo 👍 the and"
_MARKUP = "R&D a<b x>y <b> Q&A the price and fast good"

#: The words of each reason, and how many of them there are at least and at most.
WORKLOADS = {
    "typical": (_WORDS, 3, 9),
    "long answers": (_WORDS, 80, 160),
    "non-ASCII": (_FOREIGN, 3, 9),
    "entity-heavy": (_MARKUP, 3, 9),
    "messy": (_WORDS, 3, 9),
}


@dataclass
class Workload:
    name: str
    tagged: list[str]
    json: list[str]


def generate(name, megabytes):
    """About `megabytes` of tagged replies, and the same answers as JSON."""
    rng = random.Random(name)
    words, fewest, most = WORKLOADS[name]
    words = words.split()
    workload, size = Workload(name, [], []), 0
    while size < megabytes * 1e6:
        answers = [
            (row, rng.choice(_LABELS), " ".join(rng.choices(words, k=rng.randint(fewest, most))))
            for row in range(1, ROWS + 1)
        ]
        tagged, as_json = _messy(answers, rng) if name == "messy" else _clean(answers)
        workload.tagged.append(tagged)
        workload.json.append(as_json)
        size += len(tagged.encode())
    return workload


def _clean(answers):
    blocks = [
        f"<row_{row}>\n<label>{label}</label>\n<reason>{rowpack.escape(reason)}</reason>\n"
        f"</row_{row}>"
        for row, label, reason in answers
    ]
    items = [{"row": row, "label": label, "reason": reason} for row, label, reason in answers]
    return "\n".join(blocks), json.dumps({"results": items}, ensure_ascii=False)


def _messy(answers, rng):
    """Every reply has one of the faults that models commit."""
    fault = rng.choice(["prose", "fence", "cut", "drop", "shuffle", "case", "unclosed"])
    if fault == "drop":
        del answers[rng.randrange(ROWS)]
    if fault == "shuffle":
        rng.shuffle(answers)
    tagged, as_json = _clean(answers)
    if fault == "prose":
        return [f"Here you are:\n\n{text}\n\nAnything else?" for text in (tagged, as_json)]
    if fault == "fence":
        return f"```xml\n{tagged}\n```", f"```json\n{as_json}\n```"
    if fault == "cut":
        share = rng.uniform(0.7, 1)
        return [text[: int(len(text) * share)] for text in (tagged, as_json)]
    if fault == "case":
        respelled = tagged.replace("row_", "Row-").replace("label>", "Label >")
        return respelled, json.dumps(json.loads(as_json), indent=2)
    if fault == "unclosed":
        return tagged.replace(f"</row_{rng.randint(1, ROWS)}>", ""), as_json[:-2] + ",]}"
    return tagged, as_json

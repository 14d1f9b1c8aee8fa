"""Leading a small model through questions one at a time.

It is given its reply as an outline, and sees each question only just before its blank. It
answers in words, which it does better than in `true` or a level's number.
"""

import json
from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import Any

from rowpack.exchange import Ask, Blank, Cue, Outline
from rowpack.questions.admission import compact
from rowpack.questions.types import Admitted, outcomes_of
from rowpack.questions.wording import describe, text_of

_PROBABILITY = Blank('"0" ("." [0-9] [0-9]?)? | "1" ".0"?')
_LONGEST_SPOKEN_LEVEL = 60


def outline(questions: Admitted, discrete: bool) -> Outline:
    """The reply's `"answers"` member."""
    parts: list[str | Ask | Cue | Blank] = []
    for name, question in questions.items():
        parts.append(("," if parts else '"answers":{') + f"{compact(name)}:")
        parts += _word(question) if discrete else _probabilities(question)
    return (*parts, "}")


def meaning(said: object, question: Mapping[str, Any]) -> object:
    """The discrete answer that a blank's text stands for."""
    spellings = _spellings(question)
    if not isinstance(said, str):
        return None
    return spellings.get(said, spellings.get(said.removesuffix(".")))


def _spellings(question: Mapping[str, Any]) -> dict[str, Any]:
    # With no space before it, a word is other tokens, and the model picks among them blindly.
    words = _words(question).items()
    capitals = {f" {word[:1].upper()}{word[1:]}": value for word, value in words}
    return capitals | {f" {word}": value for word, value in words}


def _words(question: Mapping[str, Any]) -> dict[str, Any]:
    if question["type"] == "noul":
        return {"yes": True, "no": False}
    if question["type"] == "choice":
        return {label: label for label in question["criteria"]}
    levels = list(map(text_of, question["criteria"]))
    if len(set(levels)) < len(levels) or max(map(len, levels)) > _LONGEST_SPOKEN_LEVEL:
        levels = outcomes_of(question)
    return {word: level for level, word in enumerate(levels)}


def _word(question: Mapping[str, Any]) -> Outline:
    *others, last = _words(question)
    asked = f"\nQuestion: {describe(question)} Answer {', '.join(others)} or {last}."
    texts = tuple(compact(spelling)[1:-1] for spelling in _spellings(question))
    rule = " | ".join(json.dumps(text, ensure_ascii=False) for text in texts)
    # A word that is part of another needs a way to end, or it would always run on.
    runs_on = any(short in long for short, long in permutations(texts, 2))
    blank = Blank(f'({rule}) "."?') if runs_on else Blank(rule, texts)
    return '"', Cue(f"{asked}\nThe answer is:"), blank, '"'


def _probabilities(question: Mapping[str, Any]) -> Iterator[str | Cue | Blank]:
    yield Cue(f"\nQuestion: {describe(question)}")
    if question["type"] == "noul":
        yield from (Cue("\nThe probability of yes, from 0 to 1, is: "), _PROBABILITY)
        return
    yield Cue("\nThe probabilities, from 0 to 1, are: ")
    for place, key in enumerate(outcomes_of(question)):
        yield from (f"{',' if place else '{'}{compact(key)}:", _PROBABILITY)
    yield "}"

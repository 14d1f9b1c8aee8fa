"""Taking a model's thinking off its reply, in plain Python."""

import re

from rowpack.reference.chars import BLANKS, CASELESS, SPACE, SWALLOWED_CLOSER

_FINAL = "<|channel|>final"
#: A chat template may open one of these blocks itself, so that only its end shows.
_PREOPENED = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "thinking", "mm:think", "seed:think")},
    "[THINK]": "[/THINK]",
    "<|channel>": "<channel|>",
    "<|channel|>": _FINAL,
    "<|START_THINKING|>": "<|END_THINKING|>",
}
_BLOCKS = _PREOPENED | {
    "<|start|>": _FINAL,
    "<reasoning>": "</reasoning>",
    "<thought>": "</thought>",
    "◁think▷": "◁/think▷",
    # What opens Cohere's answer is a block with nothing in it.
    "<|START_RESPONSE|>": "<|START_RESPONSE|>",
    "<|START_TEXT|>": "<|START_TEXT|>",
}
#: What is left of gpt-oss's first and last headers where a server strips the special tokens.
_STRIPPED_STARTS, _STRIPPED_FINAL = ("analysis", "assistant"), "assistantfinal"
_OPENERS = (*_BLOCKS, *_STRIPPED_STARTS)
#: Tokens that end a turn, and what a job's own would follow.
_ENDINGS = {
    "<end_of_turn>": "<start_of_turn>",
    "<turn|>": "<|turn>",
    "<eos>": "<bos>",
    "</s>": "<s>",
    "<|im_end|>": "<|im_start|>",
    "<|eot_id|>": "<|start_header_id|>",
    "<|end|>": "<|start|>",
    "<|return|>": "<|start|>",
    "<|endoftext|>": "<|startoftext|>",
    "<|end_of_text|>": "<|begin_of_text|>",
    "<|END_RESPONSE|>": "<|START_RESPONSE|>",
    "<|END_TEXT|>": "<|START_TEXT|>",
    "<|END_OF_TURN_TOKEN|>": "<|START_OF_TURN_TOKEN|>",
    "<\uff5cend▁of▁sentence\uff5c>": "<\uff5cbegin▁of▁sentence\uff5c>",
}
_ROW_MARKER = re.compile(rf"<{SPACE}*+(/?){SPACE}*+row[_-]?[0-9]([^>]*+)(>?)", CASELESS)


def without_thinking(text: str, own: str = "") -> str:
    """`after_thinking`, and less up to two tokens that end the turn."""
    text = after_thinking(text, own)
    for _ in range(2):
        rest = text.rstrip(BLANKS + "\f")
        for end, start in _ENDINGS.items():
            if rest.endswith(end) and end not in own and start not in own and start not in rest:
                text = rest.removesuffix(end)
    return text


def after_thinking(text: str, own: str = "") -> str:
    """The reply that follows any thinking. A thinking tag that `own` holds is left alone."""
    start = text.lstrip(BLANKS)
    # A single character is found far more quickly than a word.
    has_closer = "|" in text or ("K" in text and "THINK" in text) or "think" in text
    if not (has_closer or start.startswith(_OPENERS)):
        return text
    blocks = {a: b for a, b in _BLOCKS.items() if a not in own and b not in own}
    if (rest := _after_leading(start, blocks)) != start:
        return rest
    if (
        start.startswith(_STRIPPED_STARTS)
        and _STRIPPED_FINAL in text
        and _STRIPPED_FINAL not in own
    ):
        return _past(text, _STRIPPED_FINAL)
    for opener, closer in sorted(_PREOPENED.items(), key=lambda pair: text.find(pair[1])):
        before, found, after = text.partition(closer)
        may_end = opener in blocks and (closer[0] == "<" or not start.startswith("<"))
        is_unopened = closer == _FINAL or opener not in before
        if found and may_end and is_unopened and not _is_inside_answer(before, after):
            return _after_leading(_past(text, closer), blocks)
    return text


def _after_leading(text: str, blocks: dict[str, str]) -> str:
    while closers := [closer for opener, closer in blocks.items() if text.startswith(opener)]:
        text = _past(text, closers[0])
    return text


def _past(text: str, closer: str) -> str:
    rest = text.partition(closer)[2]
    return (rest.partition("<|message|>")[2] if closer == _FINAL else rest).lstrip(BLANKS)


def _is_inside_answer(before: str, after: str) -> bool:
    line_before = before.rpartition("\n")[2]
    line_after, _, next_line = after.partition("\n")
    marker = _ROW_MARKER.search(after)
    if marker and marker[3] and (marker[1] or SWALLOWED_CLOSER.search(marker[2])):
        return True
    quotes = (re.sub(r"\\.", "", line).count('"') for line in (line_before, line_after))
    if re.match("[^<]*</", after) or all(count % 2 for count in quotes):
        return True
    number, restart, following = map(_leading_number, (line_before, line_after, next_line))
    return number is not None and restart != 1 and following == number + 1


def _leading_number(line: str) -> int | None:
    digits = re.match("0*([0-9]{1,10})(?![0-9])", line)
    return int(digits[1]) if digits and int(digits[1]) < 2**32 else None

import random

import pytest

from rowpack.parsing import find_quotes
from rowpack.reference import quotes as reference


@pytest.mark.parametrize("find", [find_quotes, reference.find_quotes])
@pytest.mark.parametrize(
    ("text", "quote", "own"),
    [
        ("We shall\n  fight on.", "we SHALL fight", "We shall\n  fight"),
        ("He said “it’s over”.", 'said "it\'s over"', "said “it’s over”"),
        ("We shall fight.", "“shall fight”", "shall fight"),
        ("😀 Die Straße ist lang", "STRASSE", "Straße"),
        ("ΟΔΟΣ μας", "οδος", "ΟΔΟΣ"),
        ("Un café noir", "cafe\u0301 noir", "café noir"),
        ("他说「我们\n会赢」。", '"我们会赢"', "「我们\n会赢」"),
        ("the govern\xadment", "government", "govern\xadment"),
        ("We shall fight.", "We shall not fight", None),
        ("We shall, alas, fight.", "shall ... fight", None),
        ("Un café noir", "cafe noir", None),
        ("I felt unsafe on the bus", "safe on the bus", None),
        ("Unsafe, then Safe", "safe", "Safe"),
        ("It was 150 pounds, or 1,50 pounds", "50 pounds", None),
        ("It was 150,000", "was 150", None),
        ("I can’t go", "I can", None),
        ("John's hat", "John", "John"),
        ("It was -5 degrees", "5 degrees", None),
        ("It was -5 degrees", "-5 degrees", "-5 degrees"),
        ("It took 3–5 days", "5 days", None),
        ("a non-violent protest", "violent protest", None),
        ("It is sugar-free", "is sugar", None),
        ("war--and peace - or not", "and peace", "and peace"),
        ("किताब है।", "किता", None),
        ("किताब है।", "किताब है", "किताब है"),
        ("قلم وكتاب", "كتاب", "كتاب"),
        ("قلم وكتاب", "تاب", None),
        ("He said no.", ".", None),
        ("Late :(", ":(", ":("),
        ('A "b"', '"', None),
        ("A b", " ", None),
        ("", "a", None),
    ],
)
def test_a_quote_is_found_in_the_texts_own_words(find, text, quote, own):
    (span,) = find(text, [quote])
    assert (span and text[span[0] : span[1]]) == own


def test_the_core_agrees_with_its_twin():
    draw, letters, found = (
        random.Random(0),
        "abAnt1,é \n\xa0\x1c\u200b\"'“«ßẞsσςΣİıiée\u0301한😀.--–−1कि\u0e31و",
        0,
    )
    for _ in range(2000):
        text = "".join(draw.choices(letters, k=draw.randrange(30)))
        start = draw.randrange(30)
        own = text[start : start + draw.randrange(8)]
        quotes = [own, own.swapcase(), f"«{own}»", "".join(draw.choices(letters, k=2))]
        spans = find_quotes(text, quotes)
        assert spans == reference.find_quotes(text, quotes), (text, quotes)
        found += sum(map(bool, spans))
    assert found > 1000

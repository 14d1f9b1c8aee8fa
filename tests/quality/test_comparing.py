from decimal import Decimal

import pytest

from rowpack.packing.answers.equality import Equality


def same(one, other, labels=()):
    canonical = Equality(labels).canonical
    return canonical(one) == canonical(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Paris", " paris.\n"),
        ("new  york", '"New York"'),
        ("café", "cafe\u0301"),
        (3, 3.0),
        (3, " 3 "),
        (0.3, 0.1 + 0.2),
        (0.1, Decimal("0.1")),
        (True, "TRUE"),
        (False, "no"),
        (True, 1),
        (["a", 2], '["A", 2.0]'),
        ({"a": "X", "b": None}, {"a": "x"}),
        (None, None),
        ("", None),
        ("1.50", 1.5),
        ("yes", "1"),
        ("**spam**", "spam"),
        (["a", "b"], "['b', 'a']"),
    ],
)
def test_same(one, other):
    assert same(one, other) and same(other, one)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("A+", "A-"),
        ("C++", "C"),
        (".5", "5"),
        ("-5", "5"),
        ("007", "7"),
        ("A*", "A"),
        ("*", "**"),
        (10**17, 10**17 + 1),
        (3, "three"),
        (0.5, "half"),
        (0.5, None),
        (0, None),
        ([1, 2], [1]),
    ],
)
def test_different(one, other):
    assert not same(one, other) and not same(other, one)


@pytest.mark.parametrize("labels", [("Co", "CO"), ("1.1", "1.10"), ("yes", "1")])
def test_two_labels_are_never_equal(labels):
    assert same(*labels) and not same(*labels, labels)

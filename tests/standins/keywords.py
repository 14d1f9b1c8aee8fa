"""What the manual's stand-in model, and the people who check it, make of a text."""

import re

#: The words that speak for each label, and for each field that is true or false.
WORDS = {
    "delivery": "parcel|package|courier|tracking|shipp|deliver|dispatch|driver|arrive",
    "quality": "crack|peel|sparks|leak|rust|snap|warp|chipped|valve|faulty|broken|stopped working"
    "|flaking|smoke|sharp|heats|drips",
    "billing": "charged|refund|invoice|discount|card|price|payment",
    "account": "log in|logs me|password|account|newsletter|profile|signing in",
    "price": r"price|\$|dollars|expensive|affordable|value for",
    "support": "agent|phone|help desk|staff|chat|customer service",
    "negative": "late|hung up|rain|rude|peel|leak|doubled|wrong|expensive|snap|not a single|useless"
    "|overpriced|no parcel|rust|less at|waiting",
    "safety": "lorry|safe|dangerous|unlit|frightened|crash",
    "reliability": r"\blate\b|cancelled|delay|timetable|waiting|no bus",
    "cost": "pounds|cheaper|afford|price|costs",
    "family": r"nursery|school|mother|children|twins",
    "health": r"exercise|health|weight|\bfit\b",
    "urgent": "today|tomorrow|immediately|sparks|burn|smoke",
    "war": r"\bwar\b",
}
#: The labels that the stand-in finds in an example's texts, when it is asked for themes.
THEMES = {
    "safety": "Fear of traffic, or of other people on the way.",
    "reliability": "Whether the journey takes the time that it should.",
    "cost": "Fares, fuel, parking and what they leave.",
    "family": "Journeys that are shaped by caring for others.",
    "health": "Exercise, sleep and well-being.",
    "delivery": "Parcels that came late, early, wet or not at all.",
    "quality": "How well a product is made, and how it lasts.",
    "price": "What a product costs, and whether it is worth it.",
    "support": "Dealings with the shop's staff.",
}
#: Where a person reads a text otherwise than its first keyword does.
_SECOND_THOUGHTS = {
    None: {"five pounds short": "billing", "form does not let me": "account"},
    "ana": {"not knowing": "reliability", "After a late shift": "safety"},
    "ben": {"not knowing": "reliability", "first train": "family", "cargo bikes": "family"},
}


def label_of(text, labels, is_careful=True):
    """The label of the text's first keyword. With no care, that of its last."""
    found = [
        (match.start(), label)
        for label in labels
        for match in re.finditer(WORDS.get(label, "(?!)"), text, re.I)
    ]
    if not found:
        return "other" if "other" in labels else labels[0]
    return (min if is_careful else max)(found)[1]


def speaks_of(text, name):
    return bool(re.search(WORDS[name], text, re.I))


def quote_from(text, names):
    """The first clause that has a keyword of one of these."""
    clauses = re.split(r"[.,?]\s*", " ".join(text.split()))
    return next((each for each in clauses if any(speaks_of(each, name) for name in names)), "")


def persons_label(text, labels, person=None):
    text = " ".join(text.split())
    thoughts = _SECOND_THOUGHTS[person].items()
    own = (label for words, label in thoughts if words in text and label in labels)
    return next(own, None) or label_of(text, labels)

"""Outlines, filled by the smallest real model."""

import re

from rowpack import Model
from rowpack.exchange import Ask, Blank, Cue

CITY = Blank('" " ("Paris" | "Rome" | "Tokyo")')
DIGITS = Blank("[0-9]{10}")


def test_cues_steer_the_model_and_stay_out_of_the_reply(smallest, ask):
    cues = [Cue(f"\nThe capital of {country} is") for country in ("France", "Japan")]
    reply = ask(smallest, "Name capitals.", outline=(cues[0], CITY, ";", cues[1], CITY, "!"))
    assert (reply.text, reply.finish) == (" Paris; Tokyo!", "stop")


def test_each_ask_is_a_turn_of_its_own(smallest, ask):
    france, japan = (Ask(f"What is the capital of {name}?") for name in ("France", "Japan"))
    outline = ("1", france, Cue("It is"), CITY, ", 2", japan, Cue("It is"), CITY)
    reply = ask(smallest, "Answer me.", outline=outline)
    assert reply.text == "1 Paris, 2 Tokyo"
    # A turn's markers, the first answer and the second question, and not the fixed text between.
    assert reply.tokens.input == ask(smallest, "Answer me.", outline=outline[:4]).tokens.input + 21


def test_the_reply_is_output_and_all_that_is_read_is_input(smallest, ask):
    # This tokenizer gives each digit a token.
    plain = ask(smallest, "Count.", outline=(Blank('"1"'),))
    reply = ask(smallest, "Count.", outline=("12", Cue("345"), DIGITS, "6"))
    assert (reply.tokens.input, reply.tokens.output) == (plain.tokens.input + 5, 13)


def test_a_known_ending_is_kept(smallest, ask):
    reply = ask(smallest, "Count.", outline=(Blank('"12" [0-9]{50}', endings=("12",)), "!"))
    assert reply.text == "12!"


def test_a_blank_in_a_tag_ends_when_the_model_closes_it(smallest, ask):
    outline = (Cue("<b>red</b> <b>green</b> "), "<b>", Blank("[^<>]+"), "</b>")
    reply = ask(smallest, "List colours in bold.", outline=outline, answer_tokens=8)
    assert re.fullmatch(r"<b>\w+</b>", reply.text)
    assert reply.finish == "stop"


def test_the_limit_is_for_the_whole_reply(smallest, ask):
    for limit in (10, 15):
        reply = ask(smallest, "Count.", outline=(DIGITS, DIGITS, "end"), max_tokens=limit)
        assert (len(reply.text), reply.finish, reply.tokens.output) == (limit, "length", limit)


def test_a_context_that_fills_keeps_the_blanks_before(smallest, ask):
    model, long = Model(smallest, context_tokens=512), Cue("1" * 600)
    reply = ask(model, "Count.", outline=(DIGITS, long, DIGITS))
    assert (len(reply.text), reply.finish, reply.failure) == (10, "length", None)
    assert ask(model, "Count.", outline=(long, DIGITS)).failure.kind == "context_length"
